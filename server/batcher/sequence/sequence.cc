#include "server/batcher/sequence/sequence.h"

#include <utility>

namespace spillway {
namespace {

// This is SplitMix64's finalizer.
uint64_t MixBits(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

TokenRequest Normalized(TokenRequest request, int vocab_size) {
  std::vector<int32_t>& stops = request.stop_tokens;
  std::erase_if(stops, [&](int32_t token) { return token < 0 || token >= vocab_size; });
  std::sort(stops.begin(), stops.end());
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
  if (request.score_prompt) request.top_logprobs = std::max(request.top_logprobs, 0);
  request.top_logprobs = std::min(request.top_logprobs, vocab_size);
  return request;
}

}  // namespace

float UniformDraw(uint64_t seed, int output_index) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  const uint64_t counter = static_cast<uint64_t>(output_index) + 1;
  // 24 bits fit a float exactly, so the result cannot round up to 1.
  return static_cast<float>(MixBits(MixBits(seed) + counter * kGoldenRatio) >> 40) * 0x1p-24F;
}

Sequence::Sequence(TokenRequest request, std::shared_ptr<Outbox> outbox, const EngineLimits& limits,
                   std::shared_ptr<TokenConstraint> constraint)
    : request_(Normalized(std::move(request), limits.vocab_size)),
      outbox_(std::move(outbox)),
      adjustments_(request_),
      masks_(std::move(constraint), request_.min_tokens, /*always_waits=*/limits.has_states()),
      tokens_(std::move(request_.prompt)),
      prompt_size_(size()),
      limit_(prompt_size_ + std::min(request_.max_tokens, limits.max_context - prompt_size_)),
      scoring_(request_.score_prompt && prompt_size_ > 1),
      state_tokens_(limits.state_tokens) {}

// Nothing follows the token at the limit, so the engine never sees it.
int Sequence::ready_tokens() const {
  if (discarded_steps_ > 0 || !masks_.MayDraw(size() + draws_in_flight_ - prompt_size_)) return 0;
  return std::min(size() + draws_in_flight_, limit_ - 1) - computed_;
}

int64_t Sequence::TokensToReserve(int lookahead) const {
  return std::min(size() + draws_in_flight_ + lookahead, limit_ - 1) - computed_ +
         (committed_tokens() == 0 ? state_tokens_ : 0);
}

SequenceStep Sequence::PlanStep(int count) {
  const int next = size() + draws_in_flight_;
  const int output_index = next - prompt_size_;
  if (output_index >= request_.min_tokens) adjustments_.AllowStopTokens();

  planned_ = computed_ + count;
  const std::span<const int32_t> known = tokens_;
  const SamplingSettings& settings = request_.sampling;
  SequenceStep step{.slot = slot,
                    .first_position = computed_,
                    .tokens = computed_ < size() ? known.subspan(computed_, count)
                                                 : std::span(&kTokenInFlight, 1),
                    .samples = computed_ + count == next,
                    .sampling = {.top_logprobs = request_.top_logprobs,
                                 .top_k = settings.top_k,
                                 .top_p = settings.top_p,
                                 .min_p = settings.min_p,
                                 .temperature = settings.temperature,
                                 .repetition_penalty = settings.repetition_penalty,
                                 .presence_penalty = settings.presence_penalty,
                                 .frequency_penalty = settings.frequency_penalty,
                                 .uniform = UniformDraw(settings.seed, output_index)}};
  if (step.samples) {
    step.adjustments = adjustments_.entries();
    masks_.FillRow(output_index, step.sampling);
  }
  if (scoring_ && computed_ + 1 < prompt_size_) {
    step.scored_tokens =
        known.subspan(computed_ + 1, std::min(count, prompt_size_ - 1 - computed_));
  }
  return step;
}

void Sequence::MarkSubmitted(const SequenceStep& step) {
  computed_ += static_cast<int>(step.tokens.size());
  ++steps_in_flight_;
  if (step.samples) ++draws_in_flight_;
}

Sequence::Update Sequence::ApplyResult(const SequenceResult& result, BatchClock::time_point now) {
  --steps_in_flight_;
  if (ended) return {};
  if (discarded_steps_ > 0) {
    --discarded_steps_;
    return {};
  }
  for (const SampleResult& sample : result.tokens) {
    if (sample.finite == 0) {
      return {.ending = Ending{EndReason::kNonFinite,
                               absl::InternalError("the model's logits are not finite; check the "
                                                   "checkpoint for damaged weights")}};
    }
    if (sample.mask_was_late != 0) {
      RetractDraw();
      return {.mask_was_late = true};
    }
    // Every score comes before the first draw.
    if (!scoring_) return AppendDraw(sample, now);
    prompt_scores_.push_back(ToOutput(sample, now));
    if (std::ssize(prompt_scores_) + 1 == prompt_size_) {
      scoring_ = false;
      outbox_->PostPromptScores(std::exchange(prompt_scores_, {}));
    }
  }
  return complete() ? Update{.ending = Ending{EndReason::kLength}} : Update{};
}

Sequence::Update Sequence::AppendDraw(const SampleResult& result, BatchClock::time_point now) {
  const int32_t token = result.chosen.token;
  const bool may_stop = size() - prompt_size_ >= request_.min_tokens;
  --draws_in_flight_;
  tokens_.push_back(token);
  adjustments_.CountGenerated(token);

  Update update{.token = ToOutput(result, now)};
  const std::vector<int32_t>& stops = request_.stop_tokens;
  if (may_stop && std::binary_search(stops.begin(), stops.end(), token)) {
    update.ending = Ending{EndReason::kStopToken};
  } else if (complete()) {
    update.ending = Ending{EndReason::kLength};
  } else {
    masks_.AcceptToken(token, now);
  }
  return update;
}

// After a late mask nothing was drawn, so the last token runs again for its logits.
void Sequence::RetractDraw() {
  SPILLWAY_CHECK(state_tokens_ == 0);
  masks_.MarkLate(size() - prompt_size_);
  computed_ = size() - 1;
  draws_in_flight_ = 0;
  discarded_steps_ = steps_in_flight_;
}

void Sequence::ResetComputed() {
  SPILLWAY_CHECK(!in_flight());
  computed_ = 0;
  snapshot_plan = {};
  prompt_scores_.clear();  // the reader has seen none of an unfinished set
}

OutputToken Sequence::ToOutput(const SampleResult& result, BatchClock::time_point now) const {
  OutputToken output{.token = result.chosen.token, .time = now};
  if (request_.top_logprobs >= 0) {
    output.logprob = result.chosen.logprob;
    output.top.assign(result.top.begin(), result.top.begin() + request_.top_logprobs);
  }
  return output;
}

}  // namespace spillway
