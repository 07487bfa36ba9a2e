#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "kernels/cpu/cpu_ops.h"

namespace spillway {
namespace {

using Limits = std::numeric_limits<float>;

float Adjusted(float logit, const TokenAdjustment& adjustment, const SampleRow& settings) {
  const bool generated = adjustment.times_generated > 0;
  if (generated || adjustment.in_prompt != 0) {
    logit = logit > 0 ? logit / settings.repetition_penalty : logit * settings.repetition_penalty;
  }
  if (generated) {
    logit -= settings.presence_penalty +
             settings.frequency_penalty * static_cast<float>(adjustment.times_generated);
  }
  return logit + adjustment.bias;
}

void AdjustLogits(const SampleOp& op, const SampleRow& settings, std::span<float> logits) {
  int32_t uncounted = settings.count_slot_token != 0 ? op.slot_tokens[settings.slot] : -1;
  for (int i = 0; i < settings.adjustment_count; ++i) {
    TokenAdjustment adjustment = op.adjustments[settings.first_adjustment + i];
    if (adjustment.token == uncounted) {
      ++adjustment.times_generated;
      uncounted = -1;
    }
    logits[adjustment.token] = Adjusted(logits[adjustment.token], adjustment, settings);
  }
  if (uncounted < 0) return;
  logits[uncounted] = Adjusted(logits[uncounted], {.times_generated = 1}, settings);
}

void ApplyMask(const uint32_t* words, std::span<float> logits) {
  for (size_t first = 0; first < logits.size(); first += 32) {
    const uint32_t allowed = words[first / 32];
    if (allowed == ~0U) continue;
    const std::span<float> part =
        logits.subspan(first, std::min<size_t>(32, logits.size() - first));
    for (size_t bit = 0; bit < part.size(); ++bit) {
      if ((allowed >> bit & 1) == 0) part[bit] = -Limits::infinity();
    }
  }
}

// Returns the highest threshold, from `lowest` to 1, such that the count or the sum of the weights
// at or above it still reaches `target`. Positive floats are ordered like their bits, so 30 vector
// passes replace a sort.
template <typename Measure>
float HighestThreshold(const KernelSet& kernels, std::span<const float> weights, float lowest,
                       Measure Tally::* measure, Measure target) {
  auto enough = std::bit_cast<uint32_t>(lowest);
  uint32_t too_high = std::bit_cast<uint32_t>(1.0F) + 1;
  int count_enough = static_cast<int>(weights.size()) + 1;
  int count_too_high = 0;
  // Once a single token lies between the two, every remaining threshold keeps the same tokens.
  while (too_high - enough > 1 && count_enough - count_too_high > 1) {
    const uint32_t middle = enough + (too_high - enough) / 2;
    const Tally tally = kernels.tally(weights, std::bit_cast<float>(middle));
    const bool reaches = tally.count > 0 && tally.*measure >= target;
    (reaches ? enough : too_high) = middle;
    (reaches ? count_enough : count_too_high) = tally.count;
  }
  return std::bit_cast<float>(enough);
}

// The largest of `weights` is 1.
float KeptThreshold(const KernelSet& kernels, std::span<const float> weights,
                    const SampleRow& settings) {
  float threshold = Limits::min();
  if (settings.top_k > 0 && settings.top_k < std::ssize(weights)) {
    threshold = HighestThreshold(kernels, weights, threshold, &Tally::count, settings.top_k);
  }
  if (settings.top_p < 1) {
    const double target = settings.top_p * kernels.tally(weights, threshold).sum;
    threshold = HighestThreshold(kernels, weights, threshold, &Tally::sum, target);
  }
  return std::clamp(settings.min_p, threshold, 1.0F);
}

// Narrows to the part that holds the draw, then to a part of that, down to one token. Where
// rounding leaves the draw beyond every part, it takes the last that has any weight.
int32_t DrawToken(const KernelSet& kernels, std::span<const float> weights, float threshold,
                  float uniform) {
  double remaining = uniform * kernels.tally(weights, threshold).sum;
  std::span<const float> chosen = weights;
  for (const size_t part_size : {2048, 32, 1}) {
    const std::span<const float> whole = chosen;
    double before_chosen = 0;
    double passed = 0;
    for (size_t start = 0; start < whole.size() && passed <= remaining; start += part_size) {
      const auto part = whole.subspan(start, std::min(part_size, whole.size() - start));
      const Tally tally = kernels.tally(part, threshold);
      if (tally.count == 0) continue;
      chosen = part;
      before_chosen = passed;
      passed += tally.sum;
    }
    remaining -= before_chosen;
  }
  return static_cast<int32_t>(chosen.data() - weights.data());
}

int32_t ChooseToken(const KernelSet& kernels, const SampleOp& op, const SampleRow& settings,
                    std::span<const float> logits, float highest, std::span<float> scratch) {
  if (settings.adjustment_count > 0 || settings.count_slot_token != 0 || settings.mask != nullptr) {
    std::ranges::copy(logits, scratch.begin());
    AdjustLogits(op, settings, scratch);
    if (settings.mask != nullptr) ApplyMask(settings.mask + 1, scratch);
    logits = scratch;
    highest = kernels.scan(logits).highest;
  }
  if (settings.temperature == 0 || !std::isfinite(highest)) {
    return std::min(kernels.find_at_least(logits, 0, highest), op.vocab_size - 1);
  }
  kernels.exponentiate(logits, highest, std::min(1 / settings.temperature, Limits::max()),
                       scratch.data());
  return DrawToken(kernels, scratch, KeptThreshold(kernels, scratch, settings), settings.uniform);
}

// Fills `top` with tokens and their logits.
void FindLikeliest(const KernelSet& kernels, std::span<const float> logits,
                   std::span<TokenLogprob> top) {
  if (top.empty()) return;
  std::ranges::fill(top, TokenLogprob{0, -Limits::infinity()});
  for (int token = 0;; ++token) {
    const float threshold = std::nextafter(top.back().logprob, Limits::infinity());
    token = kernels.find_at_least(logits, token, threshold);
    if (token == std::ssize(logits)) return;
    size_t place = top.size() - 1;
    for (; place > 0 && top[place - 1].logprob < logits[token]; --place) {
      top[place] = top[place - 1];
    }
    top[place] = {token, logits[token]};
  }
}

}  // namespace

void SampleOneRow(const KernelSet& kernels, const SampleOp& op, int row) {
  const size_t start = static_cast<size_t>(row) * op.stride;
  const std::span logits(op.logits + start, op.vocab_size);
  const std::span scratch(op.workspace + start, op.vocab_size);
  const SampleRow& settings = op.settings[row];
  const auto [highest, finite] = kernels.scan(logits);
  SampleResult& result = op.results[row];
  result = {.chosen = {std::max(settings.forced_token, 0)}, .finite = finite ? 1 : 0};
  if (settings.forced_token < 0) {
    result.mask_was_late = MaskIsLate(settings) ? 1 : 0;
    if (finite && result.mask_was_late == 0) {
      result.chosen.token = ChooseToken(kernels, op, settings, logits, highest, scratch);
    }
    if (settings.slot >= 0) op.slot_tokens[settings.slot] = result.chosen.token;
  }
  if (!finite || settings.top_logprobs < 0) return;

  kernels.exponentiate(logits, highest, 1, scratch.data());
  const double log_total = highest + std::log(kernels.tally(scratch, Limits::min()).sum);
  const auto top = std::span(result.top).first(std::min(settings.top_logprobs, kMaxTopLogprobs));
  FindLikeliest(kernels, logits, top);
  for (TokenLogprob& entry : top) entry.logprob = static_cast<float>(entry.logprob - log_total);
  result.chosen.logprob = static_cast<float>(logits[result.chosen.token] - log_total);
}

}  // namespace spillway
