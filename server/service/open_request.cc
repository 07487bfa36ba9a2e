#include "server/service/open_request.h"

#include <algorithm>
#include <utility>

#include "server/service/contained.h"
#include "server/service/errors.h"
#include "server/service/prompt_boundaries.h"
#include "server/service/prompts.h"
#include "server/service/request_limits.h"
#include "server/service/settings.h"

namespace spillway {
namespace {

// One choice is bounded by the context, and a stream by its outboxes.
std::optional<int64_t> MostGeneratedTokens(const GenerationRequest& request) {
  const bool one_choice = std::ssize(request.prompts) * request.n == 1;
  if (request.stream || !request.output.logprobs || one_choice) return std::nullopt;
  return kMaxHeldLogprobs / (1 + *request.output.logprobs);
}

// About what the service keeps for one choice while it waits.
size_t BytesKeptForChoice(const GenerationRequest& request, const Prompt& prompt,
                          const TokenIds& ids) {
  size_t bytes = 0;
  for (const std::string& stop : request.stopping.stop) bytes += stop.size() * (1 + sizeof(size_t));
  if (!request.output.echo) return bytes;
  const auto* text = std::get_if<std::string>(&prompt);
  return bytes + ids.size() * sizeof(int32_t) + (text != nullptr ? text->size() : 0);
}

// A format that is complete ends its choice with `stop`, even on the last token allowed.
void WriteGuided(Delivery delivery, ChoiceGuide& guide, ChoiceWriter& writer,
                 std::vector<ReplyChoice>& pieces) {
  if (delivery.ending && delivery.ending->reason == EndReason::kLength &&
      !delivery.tokens.empty()) {
    guide.JudgeLast(delivery.tokens.back().token);
    delivery.ending.reset();
  }
  writer.Write(std::move(delivery), pieces);
  const bool out_of_tokens = guide.judged_last();  // read first, as it is set last
  const bool complete = guide.EndsAfter(writer.generated_tokens());
  if (!complete && !out_of_tokens) return;
  const Ending ending{.reason = complete ? EndReason::kStopToken : EndReason::kLength};
  writer.Write({.ending = ending}, pieces);
}

}  // namespace

size_t PreparedRequest::bytes() const {
  size_t total = grammars.bytes();
  for (const Submission& submission : submissions) {
    const TokenRequest& request = submission.request;
    constexpr size_t kMapEntryBytes = 48;
    total += submission.reader_bytes + request.sampling.logit_bias.size() * kMapEntryBytes +
             (request.prompt.size() + request.stop_tokens.size()) * sizeof(int32_t);
  }
  return total;
}

OpenRequest::OpenRequest(WorkerPool& pool, Metrics& metrics, Listener listener)
    : pool_(pool), metrics_(metrics), listener_(std::move(listener)) {}

absl::StatusOr<PreparedRequest> OpenRequest::Prepare(const GenerationRequest& request,
                                                     const ServedModel& model, WorkerPool& masks) {
  SPILLWAY_ASSIGN_OR_RETURN(TokenRequest settings, ResolveSettings(request, model));
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<TokenIds> prompts, EncodePrompts(request, model));
  const auto wake = [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->Wake();
  };
  PreparedRequest prepared;
  int64_t allowed_tokens = 0;
  for (size_t i = 0; i < prompts.size(); ++i) {
    const TokenIds& prompt = prompts[i];
    const Prompt& asked = request.prompts[i];
    SPILLWAY_ASSIGN_OR_RETURN(const bool guided,
                              prepared.grammars.AddPrompt(asked, prompt, request, model));
    const auto rules = MakeReplyRules(asked, prompt, request.format, model);
    usage_.prompt_tokens += std::ssize(prompt);
    if (model.keeps_snapshots) settings.reuse = ExpectReuse(asked, prompt, request, model);
    const int room = model.max_context - static_cast<int>(prompt.size());
    for (int64_t copy = 0; copy < request.n; ++copy) {
      Submission submission{.request = settings,
                            .outbox = std::make_shared<Outbox>(wake),
                            .reader_bytes = BytesKeptForChoice(request, asked, prompt)};
      submission.request.prompt = prompt;
      submission.request.sampling.seed += copy;
      submission.request.max_tokens = std::min(settings.max_tokens, room);
      submission.request.min_tokens = std::min(settings.min_tokens, room);
      allowed_tokens += submission.request.max_tokens;
      const auto guide = guided ? MakeGuide(request, settings.stop_tokens, masks) : nullptr;
      if (guide) {
        prepared.grammars.AddChoice(guide);
        submission.guide = guide->MakeTokenGuide();
        submission.reader_bytes += model.vocab_size / 8;  // its mask
      }
      const int index = static_cast<int>(sequences_.size());
      sequences_.push_back({.outbox = submission.outbox,
                            .writer = ChoiceWriter(*model.tokenizer, request, index, prompt, rules),
                            .guide = guide,
                            .counts_prompt = copy == 0});
      prepared.submissions.push_back(std::move(submission));
    }
  }
  most_generated_tokens_ = MostGeneratedTokens(request);
  // Choices without a max_tokens seldom fill the context, so they are judged as they grow.
  if (request.stopping.max_tokens) SPILLWAY_RETURN_IF_ERROR(CheckReplySize(allowed_tokens));
  stream_ = request.stream;
  if (!stream_) whole_choices_.resize(sequences_.size());
  queued_ = BatchClock::now();
  if (guide_settings_) prepared.ended = guide_settings_->lane->closed();
  return prepared;
}

std::shared_ptr<ChoiceGuide> OpenRequest::MakeGuide(const GenerationRequest& request,
                                                    const TokenIds& stop_tokens,
                                                    WorkerPool& masks) {
  if (!guide_settings_) {
    const auto report = [weak = weak_from_this()](absl::Status status) {
      if (const auto self = weak.lock())
        status.ok() ? self->Wake() : self->Abort(std::move(status));
    };
    guide_settings_ =
        std::make_shared<GuideSettings>(GuideSettings{.lane = std::make_shared<MaskLane>(masks),
                                                      .stop_tokens = stop_tokens,
                                                      .param = GrammarParam(request.format),
                                                      .report = report});
  }
  return std::make_shared<ChoiceGuide>(guide_settings_);
}

void OpenRequest::SettleAdmission(absl::Status admission) {
  if (!admission.ok()) {
    Abort(std::move(admission));
    return;
  }
  admitted_ = true;
  Signal();
}

absl::Status OpenRequest::CheckReplySize(int64_t generated_tokens) const {
  if (generated_tokens <= most_generated_tokens_.value_or(generated_tokens))
    return absl::OkStatus();
  return BadField("logprobs",
                  "would cover more than the {} generated tokens that one reply can hold; "
                  "stream, or lower n, max_tokens or logprobs",
                  *most_generated_tokens_);
}

void OpenRequest::Begin(absl::Status admission, std::function<void()> on_end) {
  on_end_ = std::move(on_end);
  if (!admission.ok()) Abort(std::move(admission));
  if (stream_) {
    last_exchange_ = BatchClock::now();
  } else {
    wanted_ = true;
  }
  Run();
}

// Next and Wake each set a flag and then read the other's, so at least one of them signals.
void OpenRequest::Next() {
  if (last_exchange_.load() != BatchClock::time_point::max()) last_exchange_ = BatchClock::now();
  wanted_ = true;
  if (has_news_) Signal();
}

void OpenRequest::Wake() {
  has_news_ = true;
  if (wanted_) Signal();
}

void OpenRequest::Cancel() { Abort(absl::CancelledError("the client cancelled the request")); }

void OpenRequest::Abort(absl::Status error) {
  {
    const std::scoped_lock lock(abort_mutex_);
    abort_status_.Update(std::move(error));
  }
  Signal();
}

absl::Status OpenRequest::abort_status() const {
  const std::scoped_lock lock(abort_mutex_);
  return abort_status_;
}

void OpenRequest::Watch(const ServiceOptions& options) {
  const bool wanted = wanted_;
  const BatchClock::duration quiet = BatchClock::now() - last_exchange_.load();
  if (wanted && quiet > options.keep_alive_interval) {
    keep_alive_due_ = true;
    Wake();
  } else if (!wanted && quiet > options.stall_timeout) {
    Abort(absl::DeadlineExceededError(
        fmt::format("the client read nothing for {} s; read the stream as it arrives",
                    std::chrono::duration<double>(options.stall_timeout).count())));
  }
}

void OpenRequest::Signal() {
  if (signals_.fetch_add(1) == 0) pool_.Post([self = shared_from_this()] { self->Run(); });
}

void OpenRequest::Run() {
  int seen = 0;
  do {
    seen = signals_;
    bool open = false;
    if (absl::Status failure = Contained([&] { open = Advance(); }); !failure.ok()) {
      End(std::move(failure), {});
    }
    // The count then stays above zero, so no later signal starts a run.
    if (!open) return;
  } while (signals_.fetch_sub(seen) != seen);
}

bool OpenRequest::Advance() {
  absl::Status status = abort_status();
  if (status.ok() && !(admitted_ && wanted_)) return true;
  has_news_ = false;
  std::vector<ReplyChoice> pieces;
  for (Sequence& sequence : sequences_) {
    if (status.ok() && !sequence.writer.finished()) status = Collect(sequence, pieces);
  }
  if (status.ok()) status = CheckReplySize(usage_.completion_tokens);
  if (!status.ok()) {
    End(std::move(status), {});
    return false;
  }

  if (!stream_) {
    for (ReplyChoice& piece : pieces) {
      ReplyChoice& whole = whole_choices_[piece.index];
      AppendPiece(std::move(piece), whole);
    }
  }
  if (std::ranges::all_of(sequences_, [](const Sequence& s) { return s.writer.finished(); })) {
    End(absl::OkStatus(), std::move(stream_ ? pieces : whole_choices_));
    return false;
  }
  if (stream_ && (keep_alive_due_.exchange(false) || !pieces.empty())) {
    last_exchange_ = BatchClock::now();
    wanted_ = false;
    listener_({.choices = std::move(pieces), .usage = usage_});
  }
  return true;
}

absl::Status OpenRequest::Collect(Sequence& sequence, std::vector<ReplyChoice>& pieces) {
  Delivery delivery = sequence.outbox->Take();
  Observe(delivery, sequence);
  const std::optional<Ending> ending = delivery.ending;
  const bool failed = ending && !ending->status.ok();
  if (failed) delivery.ending.reset();

  const int before = sequence.writer.generated_tokens();
  const int reasoning_before = sequence.writer.reasoning_tokens();
  if (sequence.guide) {
    WriteGuided(std::move(delivery), *sequence.guide, sequence.writer, pieces);
  } else {
    sequence.writer.Write(std::move(delivery), pieces);
  }
  usage_.reasoning_tokens += sequence.writer.reasoning_tokens() - reasoning_before;
  usage_.completion_tokens += sequence.writer.generated_tokens() - before;
  if (sequence.writer.finished()) {
    sequence.outbox->Cancel();  // the batcher knows nothing of stop strings or a grammar's end
    sequence.guide.reset();
  } else if (failed) {
    if (ending->reason == EndReason::kNonFinite) metrics_.CountNonFinite();
    return ending->status;
  }
  return absl::OkStatus();
}

void OpenRequest::Observe(const Delivery& delivery, Sequence& sequence) {
  if (delivery.started) metrics_.ObserveQueueTime(*delivery.started - queued_);
  if (sequence.counts_prompt) usage_.cached_tokens += delivery.cached_tokens;
  for (const OutputToken& token : delivery.tokens) {
    if (sequence.last_token) {
      metrics_.ObserveTokenGap(token.time - *sequence.last_token);
    } else {
      metrics_.ObserveFirstToken(token.time - arrived_);
    }
    if (!usage_.time_to_first_token) usage_.time_to_first_token = token.time - arrived_;
    sequence.last_token = token.time;
  }
}

void OpenRequest::End(absl::Status status, std::vector<ReplyChoice> choices) {
  for (const Sequence& sequence : sequences_) sequence.outbox->Cancel();
  if (guide_settings_) guide_settings_->lane->Close();
  sequences_.clear();
  whole_choices_.clear();
  metrics_.CountRequest(status);
  const absl::Status failure = Contained([&] {
    listener_({.choices = std::move(choices), .usage = usage_, .end = std::move(status)});
  });
  if (!failure.ok()) Contained([&] { listener_({.usage = usage_, .end = failure}); }).IgnoreError();
  listener_ = nullptr;
  std::exchange(on_end_, nullptr)();
}

}  // namespace spillway
