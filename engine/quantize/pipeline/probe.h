#pragma once

// A matrix's outputs for a few fixed inputs: a cheap measure of error, and a fingerprint.

#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/api/device.h"

namespace spillway {

inline constexpr int kProbeRows = 4;

// [kProbeRows][outputs], worked out on the host. Quantized matrices with the same weights give
// the same bits, however they are grouped.
std::vector<float> Probe(const Matrix& matrix, ThreadPool& pool);

// The same through the device's own layout and product.
absl::StatusOr<std::vector<float>> ProbeOnDevice(const DeviceMatrix& matrix, Device& device);

// |actual - expected| / |expected|, or 0 if they are equal. Not a number if either holds one.
double RelativeError(std::span<const float> actual, std::span<const float> expected);
// Of their angle; 1 if they are equal.
double Cosine(std::span<const float> left, std::span<const float> right);

}  // namespace spillway
