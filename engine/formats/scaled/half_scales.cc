#include "engine/formats/scaled/half_scales.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/api/blocks/block_encoding.h"
#include "kernels/api/dtype.h"

namespace spillway {

absl::Status CheckScalesAreFinite(std::span<const float> scales, std::string_view module) {
  if (std::ranges::all_of(scales, [](float scale) { return std::isfinite(scale); })) {
    return absl::OkStatus();
  }
  return InvalidArgument("{} has a scale that is NaN or infinite; download or quantize it again",
                         module);
}

bool FitHalves(std::span<const float> scales, bool of_expert) {
  constexpr double kTolerance = 0x1p-8;
  constexpr double kSubnormalError = 0x1p-25;
  // No activation can make weights below this count.
  constexpr float kNothing = 0x1p-40F;
  double sum = 0;
  float largest = 0;
  for (const float scale : scales) {
    sum += std::abs(scale);
    largest = std::max(largest, std::abs(scale));
  }
  if (largest > kMaxHalf) return false;
  const double mean = sum / static_cast<double>(scales.size());
  if (of_expert || largest < kNothing || kTolerance * mean >= kSubnormalError) return true;
  return std::ranges::all_of(scales, [&](float scale) {
    return std::abs(HalfToFloat(FloatToHalf(scale)) - scale) <=
           kTolerance * std::max<double>(mean, std::abs(scale));
  });
}

absl::StatusOr<std::vector<uint16_t>> ToHalfScales(std::span<const float> scales,
                                                   std::string_view module, bool of_expert) {
  SPILLWAY_RETURN_IF_ERROR(CheckScalesAreFinite(scales, module));
  if (!FitHalves(scales, of_expert)) {
    return InvalidArgument("{} has scales beyond the range of float16; use a dense copy", module);
  }
  std::vector<uint16_t> halves(scales.size());
  FromFloats(scales.data(), scales.size(), DType::kF16, halves.data());
  return halves;
}

int HalfScaleGroup(int size, int inputs) {
  const int group = size >= inputs ? kSuperInputs : std::gcd(size, kSuperInputs);
  return group >= 32 && inputs % 8 == 0 ? group : 0;
}

}  // namespace spillway
