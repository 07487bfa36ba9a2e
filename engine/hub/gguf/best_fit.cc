#include "engine/hub/gguf/best_fit.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <tuple>

namespace spillway {
namespace {

// Below this, answers suffer more than offloaded experts cost in speed.
constexpr int kGoodBits = 4;

// A file without a label is usually the unquantized one. Q8_K_XL keeps many tensors at 16 bits.
int BitsOfVariant(const GgufVariant& variant) {
  if (variant.label.empty()) return 16;
  return variant.label.find("Q8_K_") != std::string::npos ? 9 : NominalBits(variant.label);
}

// Of equal bits the larger is better, except that the older types are worse than the K and IQ ones.
auto QualityOfVariant(const GgufVariant& variant) {
  const int bits = BitsOfVariant(variant);
  const std::string& label = variant.label;
  const bool older = label.starts_with('Q') && (label.ends_with("_0") || label.ends_with("_1"));
  return std::tuple(bits, !older, variant.bytes);
}

const GgufVariant* BestWithin(std::span<const GgufVariant* const> candidates, uint64_t bytes,
                              int most_bits) {
  const GgufVariant* best = nullptr;
  for (const GgufVariant* variant : candidates) {
    if (variant->bytes > bytes || BitsOfVariant(*variant) > most_bits) continue;
    if (best == nullptr || QualityOfVariant(*variant) > QualityOfVariant(*best)) best = variant;
  }
  return best;
}

}  // namespace

std::vector<const GgufVariant*> ListCandidates(std::span<const GgufVariant> variants,
                                               bool only_cached) {
  std::vector<const GgufVariant*> candidates;
  int fewest_bits = INT32_MAX;
  for (const GgufVariant& variant : variants) {
    // Q4_0_4_8 and its kind were layouts for Arm, which no current program reads.
    if (variant.draft || !variant.whole || variant.label.starts_with("Q4_0_")) continue;
    if (only_cached && !variant.cached) continue;
    candidates.push_back(&variant);
    fewest_bits = std::min(fewest_bits, BitsOfVariant(variant));
  }
  std::erase_if(candidates, [&](const GgufVariant* variant) {
    return BitsOfVariant(*variant) > std::max(fewest_bits, 8);
  });
  return candidates;
}

const GgufVariant& UsualVariant(std::span<const GgufVariant* const> candidates) {
  for (const GgufVariant* variant : candidates) {
    if (variant->label.ends_with("Q4_K_M")) return *variant;
  }
  const GgufVariant* best = BestWithin(candidates, UINT64_MAX, kGoodBits);
  return best != nullptr ? *best : *candidates.front();
}

const GgufVariant* ChooseBestFit(std::span<const GgufVariant* const> candidates,
                                 const GgufRoom& room) {
  const GgufVariant* resident = BestWithin(candidates, room.resident, INT32_MAX);
  if (resident != nullptr && BitsOfVariant(*resident) >= kGoodBits) return resident;
  // Every further bit slows offloaded experts, so they get no more than the usual.
  const GgufVariant& usual = UsualVariant(candidates);
  const GgufVariant* offloaded =
      usual.bytes <= room.offloaded ? &usual : BestWithin(candidates, room.offloaded, kGoodBits);
  if (offloaded != nullptr &&
      (resident == nullptr || BitsOfVariant(*offloaded) > BitsOfVariant(*resident))) {
    return offloaded;
  }
  if (resident != nullptr) return resident;
  return candidates.front()->bytes <= room.barely ? candidates.front() : nullptr;
}

}  // namespace spillway
