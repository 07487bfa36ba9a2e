#include "engine/quantize/perplexity/score_windows.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/thread_pool.h"

namespace spillway {
namespace {

constexpr size_t kMostLogitBytes = 256 * kMiB;  // for each model

struct Divergence {
  double nats = 0;        // KL(reference || model), over the whole vocabulary
  bool same_top = false;  // of equal logits, the lowest id counts
};

// Both rows hold finite logits.
Divergence DivergenceBetween(std::span<const float> reference, std::span<const float> model) {
  const auto reference_top = std::ranges::max_element(reference);
  const auto model_top = std::ranges::max_element(model);
  double reference_sum = 0;
  double model_sum = 0;
  double weighted_gap = 0;
  for (size_t token = 0; token < reference.size(); ++token) {
    const float reference_logit = reference[token] - *reference_top;
    const float model_logit = model[token] - *model_top;
    const double weight = std::exp(reference_logit);
    reference_sum += weight;
    model_sum += std::exp(model_logit);
    weighted_gap += weight * (reference_logit - model_logit);
  }
  // Rounding can take nearly equal rows below zero.
  return {std::max(0.0, weighted_gap / reference_sum + std::log(model_sum / reference_sum)),
          reference_top - reference.begin() == model_top - model.begin()};
}

// Scores the tokens that follow window[first, end), in smaller steps where memory is short.
// `logits` is null, or takes a row for each.
absl::Status ScoreRange(Engine& engine, const char* name, std::span<const int32_t> window,
                        size_t first, size_t end, float* logits, std::vector<float>& losses) {
  const EngineLimits& limits = engine.limits();
  for (size_t rows = end - first; first < end;) {
    rows = std::min(rows, end - first);
    const StepPlan plan = {.sequences = {{.first_position = static_cast<int>(first),
                                          .tokens = window.subspan(first, rows),
                                          .scored_tokens = window.subspan(first + 1, rows)}},
                           .logits = logits};
    if (!engine.Submit(plan)) {
      if (std::cmp_less_equal(rows, limits.min_step_tokens)) {
        return absl::ResourceExhaustedError(
            "the device has run out of memory; close other programs, or lower --window-tokens");
      }
      rows /= 2;
      continue;
    }
    SPILLWAY_ASSIGN_OR_RETURN(const StepResult result, engine.Collect());
    for (const SampleResult& token : result.sequences.front().tokens) {
      if (token.finite == 0) {
        return InvalidArgument("the {} gives logits that are not finite; check its weights", name);
      }
      losses.push_back(-token.chosen.logprob);
    }
    first += rows;
    if (logits != nullptr) logits += rows * limits.vocab_size;
  }
  return absl::OkStatus();
}

// Runs both models over the same few tokens, so that only their logits need be held.
class PairScorer {
 public:
  static absl::StatusOr<PairScorer> Create(const Scorers& scorers, size_t most_rows) {
    PairScorer pair(scorers);
    pair.rows_ =
        std::clamp<size_t>(kMostLogitBytes / sizeof(float) / pair.vocab_size_, 1, most_rows);
    SPILLWAY_ASSIGN_OR_RETURN(pair.logits_, scorers.device.AllocateStaging(
                                                2 * pair.rows_ * pair.vocab_size_ * sizeof(float)));
    SPILLWAY_ASSIGN_OR_RETURN(pair.pool_, ThreadPool::Start(scorers.threads));
    return pair;
  }

  [[nodiscard]] size_t most_rows() const { return rows_; }

  absl::Status Score(std::span<const int32_t> window, size_t first, size_t end,
                     TokenScores& scores) {
    auto* model = reinterpret_cast<float*>(logits_.get());
    float* reference = model + rows_ * vocab_size_;
    SPILLWAY_RETURN_IF_ERROR(
        ScoreRange(scorers_.model, "model", window, first, end, model, scores.losses));
    SPILLWAY_RETURN_IF_ERROR(ScoreRange(*scorers_.reference, "reference", window, first, end,
                                        reference, scores.reference_losses));
    std::vector<Divergence> found(end - first);
    pool_->Run(static_cast<int>(found.size()), [&](int row, int /*thread*/) {
      found[row] = DivergenceBetween({reference + row * vocab_size_, vocab_size_},
                                     {model + row * vocab_size_, vocab_size_});
    });
    for (const Divergence& divergence : found) {
      scores.divergences.push_back(static_cast<float>(divergence.nats));
      scores.same_top_tokens += divergence.same_top ? 1 : 0;
    }
    return absl::OkStatus();
  }

 private:
  explicit PairScorer(const Scorers& scorers)
      : scorers_(scorers), vocab_size_(scorers.model.limits().vocab_size) {}

  const Scorers& scorers_;
  size_t vocab_size_;
  size_t rows_ = 0;
  Buffer logits_;
  std::unique_ptr<ThreadPool> pool_;
};

}  // namespace

absl::StatusOr<TokenScores> ScoreWindows(const Scorers& scorers, const TokenWindows& windows,
                                         const std::function<bool(double, size_t)>& advance) {
  size_t step_rows = scorers.model.limits().max_step_tokens;
  std::optional<PairScorer> pair;
  if (scorers.reference != nullptr) {
    const size_t most_rows = std::min<size_t>(step_rows, scorers.model.limits().max_context);
    SPILLWAY_ASSIGN_OR_RETURN(PairScorer created, PairScorer::Create(scorers, most_rows));
    step_rows = pair.emplace(std::move(created)).most_rows();
  }
  double total = 0;
  for (const std::vector<int32_t>& window : windows) {
    total += static_cast<double>(window.size() - 1);
  }

  TokenScores scores;
  for (size_t index = 0; index < windows.size(); ++index) {
    const std::vector<int32_t>& window = windows[index];
    for (size_t first = 0; first + 1 < window.size(); first += step_rows) {
      if (!advance(static_cast<double>(scores.losses.size()) / total, index)) {
        return absl::CancelledError("stopped while scoring the text");
      }
      const size_t end = std::min(first + step_rows, window.size() - 1);
      SPILLWAY_RETURN_IF_ERROR(
          pair ? pair->Score(window, first, end, scores)
               : ScoreRange(scorers.model, "model", window, first, end, nullptr, scores.losses));
    }
    scorers.model.Release(0);
    if (pair) scorers.reference->Release(0);
  }
  return scores;
}

}  // namespace spillway
