#include <cmath>
#include <limits>

#include "kernels/cpu/cpu_ops.h"

namespace spillway {
namespace {

// Leaves each choice's logit in its weight.
void KeepHighest(std::span<const float> logits, std::span<Choice> best) {
  std::ranges::fill(best, Choice{0, -std::numeric_limits<float>::infinity()});
  for (int expert = 0; expert < std::ssize(logits); ++expert) {
    if (logits[expert] <= best.back().weight) continue;
    size_t rank = best.size() - 1;
    for (; rank > 0 && logits[expert] > best[rank - 1].weight; --rank) best[rank] = best[rank - 1];
    best[rank] = {expert, logits[expert]};
  }
}

}  // namespace

void RouteOneRow(const KernelSet& kernels, const RouteOp& op, int row) {
  const std::span logits(op.logits + static_cast<size_t>(row) * op.stride(), op.experts);
  const std::span choices(op.choices + row * op.top_k, op.top_k);
  const LogitScan scan = kernels.scan(logits);
  if (!scan.finite) {
    for (int k = 0; k < op.top_k; ++k) choices[k] = {k, std::numeric_limits<float>::quiet_NaN()};
    return;
  }
  KeepHighest(logits, choices);
  double total = 0;
  for (Choice& choice : choices) total += choice.weight = std::exp(choice.weight - scan.highest);
  if (!op.normalise_weights) {
    std::array<float, kMaxLayerRecords> shares;
    kernels.exponentiate(logits, scan.highest, 1, shares.data());
    total = kernels.tally({shares.data(), logits.size()}, std::numeric_limits<float>::min()).sum;
  }
  for (Choice& choice : choices) choice.weight = static_cast<float>(choice.weight / total);
}

}  // namespace spillway
