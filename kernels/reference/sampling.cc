#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>

#include "kernels/reference/reference_ops.h"

namespace spillway::reference {
namespace {

// This uses float32 like the real devices, since the precision decides which logits tie.
std::vector<float> AdjustedLogits(std::span<const float> logits, const SampleRow& settings,
                                  const TokenAdjustment* adjustments, const int32_t* slot_tokens) {
  std::map<int32_t, TokenAdjustment> by_token;
  for (int i = 0; i < settings.adjustment_count; ++i) {
    const TokenAdjustment& adjustment = adjustments[settings.first_adjustment + i];
    by_token[adjustment.token] = adjustment;
  }
  if (settings.count_slot_token != 0) ++by_token[slot_tokens[settings.slot]].times_generated;

  std::vector<float> adjusted(logits.begin(), logits.end());
  for (const auto& [token, adjustment] : by_token) {
    float& logit = adjusted.at(token);
    if (adjustment.in_prompt != 0 || adjustment.times_generated > 0) {
      logit = logit > 0 ? logit / settings.repetition_penalty : logit * settings.repetition_penalty;
    }
    if (adjustment.times_generated > 0) {
      logit -= settings.presence_penalty +
               settings.frequency_penalty * static_cast<float>(adjustment.times_generated);
    }
    logit += adjustment.bias;
  }
  for (size_t token = 0; settings.mask != nullptr && token < adjusted.size(); ++token) {
    if ((settings.mask[1 + token / 32] >> token % 32 & 1) == 0) adjusted[token] = -INFINITY;
  }
  return adjusted;
}

// `weights` are proportional to probabilities, and the largest is 1.
double LowestWeightKept(std::vector<double> weights, const SampleRow& settings) {
  std::ranges::sort(weights, std::greater());
  if (settings.top_k > 0 && settings.top_k < std::ssize(weights)) {
    const double last = weights[settings.top_k - 1];
    std::erase_if(weights, [last](double weight) { return weight < last; });
  }
  double lowest = weights.back();
  if (settings.top_p < 1) {
    double missing = settings.top_p * std::accumulate(weights.begin(), weights.end(), 0.0);
    for (const double weight : weights) {
      lowest = weight;
      missing -= weight;
      if (missing <= 0) break;
    }
  }
  return std::max<double>(lowest, settings.min_p);
}

int32_t Draw(std::span<const double> probabilities, double uniform) {
  int32_t drawn = 0;
  for (int32_t token = 0; token < std::ssize(probabilities) && uniform >= 0; ++token) {
    if (probabilities[token] > 0) drawn = token;
    uniform -= probabilities[token];
  }
  return drawn;
}

void ReportLogprobs(std::span<const float> logits, int alternatives, SampleResult& result) {
  const double highest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  const auto score = [&](int32_t token) {
    return TokenLogprob{token, static_cast<float>(logits[token] - highest - std::log(total))};
  };
  result.chosen = score(result.chosen.token);
  std::vector<int32_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::ranges::stable_sort(tokens, [&](int32_t a, int32_t b) { return logits[a] > logits[b]; });
  for (int i = 0; i < alternatives && i < std::ssize(tokens); ++i) {
    result.top.at(i) = score(tokens[i]);
  }
}

}  // namespace

std::vector<double> TokenProbabilities(std::span<const float> logits, const SampleRow& settings,
                                       const TokenAdjustment* adjustments,
                                       const int32_t* slot_tokens) {
  const std::vector<float> adjusted = AdjustedLogits(logits, settings, adjustments, slot_tokens);
  const auto best = std::ranges::max_element(adjusted);
  std::vector<double> weights(adjusted.size());
  if (settings.temperature == 0 || !std::isfinite(*best)) {
    weights[best - adjusted.begin()] = 1;
    return weights;
  }
  for (size_t token = 0; token < weights.size(); ++token) {
    weights[token] = std::exp((double{adjusted[token]} - *best) / settings.temperature);
  }
  const double lowest = LowestWeightKept(weights, settings);
  std::ranges::replace_if(weights, [lowest](double weight) { return weight < lowest; }, 0.0);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) weight /= total;
  return weights;
}

void Sample(const SampleOp& op) {
  for (int row = 0; row < op.rows; ++row) {
    const std::span logits(op.logits + static_cast<size_t>(row) * op.stride, op.vocab_size);
    const SampleRow& settings = op.settings[row];
    const bool finite = std::ranges::all_of(logits, [](float x) { return std::isfinite(x); });
    SampleResult result{.chosen = {std::max(settings.forced_token, 0)}, .finite = finite ? 1 : 0};
    if (settings.forced_token < 0) {
      result.mask_was_late = MaskIsLate(settings) ? 1 : 0;
      if (finite && result.mask_was_late == 0) {
        result.chosen.token = Draw(
            TokenProbabilities(logits, settings, op.adjustments, op.slot_tokens), settings.uniform);
      }
      if (settings.slot >= 0) op.slot_tokens[settings.slot] = result.chosen.token;
    }
    if (finite && settings.top_logprobs >= 0) ReportLogprobs(logits, settings.top_logprobs, result);
    op.results[row] = result;
  }
}

}  // namespace spillway::reference
