#pragma once

// Probing multiplies a matrix by a few fixed inputs. The outputs serve as a cheap measure of error,
// and as a fingerprint.

#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/api/device.h"

namespace spillway {

inline constexpr int kProbeRows = 4;

// Returns [kProbeRows][outputs], computed on the host. Quantized matrices with the same weights
// give identical results, however they are grouped.
std::vector<float> Probe(const Matrix& matrix, ThreadPool& pool);

// The same, computed by the device's matmul.
absl::StatusOr<std::vector<float>> ProbeOnDevice(const DeviceMatrix& matrix, Device& device);

// |actual - expected| / |expected|, or 0 if they are equal. Not a number if either holds one.
double RelativeError(std::span<const float> actual, std::span<const float> expected);
// The cosine similarity; 1 if the vectors are equal.
double Cosine(std::span<const float> left, std::span<const float> right);

}  // namespace spillway
