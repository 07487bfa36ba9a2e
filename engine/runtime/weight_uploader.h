#pragma once

#include <span>

#include "engine/runtime/device_weights.h"

namespace spillway {

// Uploads single weights on one thread. After a failure it does nothing more, and keeps the error.
class WeightUploader {
 public:
  explicit WeightUploader(Device& device) : device_(device) {}

  [[nodiscard]] const absl::Status& status() const { return status_; }
  [[nodiscard]] size_t bytes() const { return bytes_; }

  template <typename T>
  DeviceVector<T> PutVector(std::span<const T> values) {
    return {PutBytes(values.data(), values.size_bytes())};
  }
  std::shared_ptr<DeviceMatrix> Put(const Matrix& matrix, const UploadOptions& options);
  DeviceNorm Put(const NormWeights& norm);
  DeviceLinear Put(const LinearWeights& linear, const UploadOptions& options);
  NormedLinear PutAfter(const NormWeights& norm, const LinearWeights& linear);
  // Where the matrix wants each of its inputs; null if that is where they are.
  DeviceVector<int32_t> PutInputPlaces(const Matrix& matrix);

 private:
  Buffer PutBytes(const void* data, size_t bytes);

  Device& device_;
  absl::Status status_;
  size_t bytes_ = 0;
};

bool OutputFitsHalf(const NormWeights& norm);

}  // namespace spillway
