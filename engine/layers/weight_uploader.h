#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/layers/fusion.h"
#include "engine/weights/model_source.h"
#include "kernels/api/device.h"

namespace spillway {

// A vector on the device. It is null if the model has none.
template <typename T>
struct DeviceVector {
  Buffer buffer;

  [[nodiscard]] T* get() const { return reinterpret_cast<T*>(buffer.get()); }
};

struct DeviceNorm {
  DeviceVector<float> weight;
  DeviceVector<float> bias;
};

struct DeviceLinear {
  std::shared_ptr<DeviceMatrix> matrix;
  DeviceVector<float> bias;
};

// A linear layer that reads a norm's output, which the norm writes in the input order of the
// matrix.
struct NormedLinear {
  DeviceLinear linear;
  DeviceVector<int32_t> input_order;
  DeviceVector<int32_t> input_places;  // the inverse permutation
};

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
  DeviceNorm Put(const VectorWeights& norm);
  DeviceLinear Put(const LinearWeights& linear, const UploadOptions& options);
  NormedLinear PutAfter(const VectorWeights& norm, const LinearWeights& linear);
  // Appends the parts to `target`, with one matrix for each run of them that is encoded alike.
  void PutSideBySide(const VectorWeights& norm, LinearParts parts,
                     std::vector<NormedLinear>& target);
  // The position at which the matrix reads each input; null if it reads them in order.
  DeviceVector<int32_t> PutInputPlaces(const Matrix& matrix);

 private:
  Buffer PutBytes(const void* data, size_t bytes);

  Device& device_;
  absl::Status status_;
  size_t bytes_ = 0;
};

// Whether no output of the norm can overflow float16.
bool OutputFitsHalf(const VectorWeights& norm);

}  // namespace spillway
