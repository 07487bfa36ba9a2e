#pragma once

// Block formats hold their scales as float16, while files may hold float32 or bfloat16.

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace spillway {

absl::Status CheckScalesAreFinite(std::span<const float> scales, std::string_view module);

// Whether no scale overflows, and none is rounded by more than 1/256 of itself or of their mean.
// The mean counts because trained models have dead rows, whose tiny scales decide nothing.
// Weight decay also leaves whole experts that small beside their layer, so for a routed expert only
// overflow counts.
bool FitHalves(std::span<const float> scales, bool of_expert = false);

// Fails unless the scales are finite and fit.
absl::StatusOr<std::vector<uint16_t>> ToHalfScales(std::span<const float> scales,
                                                   std::string_view module, bool of_expert = false);

// The inputs that may share a float16 scale, if the file's groups have `size` of a row's `inputs`.
// Returns 0 if no BlockEncoding has such groups.
int HalfScaleGroup(int size, int inputs);

}  // namespace spillway
