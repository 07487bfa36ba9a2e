#include "engine/layers/weight_uploader.h"

#include <cmath>
#include <utility>

namespace spillway {

// No normalised value exceeds the square root of the width.
bool OutputFitsHalf(const VectorWeights& norm) {
  const float largest = std::sqrt(static_cast<float>(norm.weight.size()));
  for (size_t i = 0; i < norm.weight.size(); ++i) {
    const float bias = norm.bias.empty() ? 0 : norm.bias[i];
    if (largest * std::abs(norm.weight[i]) + std::abs(bias) > kMaxHalf) return false;
  }
  return true;
}

Buffer WeightUploader::PutBytes(const void* data, size_t bytes) {
  if (bytes == 0 || !status_.ok()) return nullptr;
  absl::StatusOr<Buffer> buffer = device_.UploadBytes(data, bytes);
  status_ = buffer.status();
  bytes_ += bytes;
  return std::move(buffer).value_or(nullptr);
}

std::shared_ptr<DeviceMatrix> WeightUploader::Put(const Matrix& matrix,
                                                  const UploadOptions& options) {
  if (!status_.ok()) return nullptr;
  auto uploaded = device_.Upload(matrix, options);
  status_ = uploaded.status();
  if (!status_.ok()) return nullptr;
  bytes_ += (*uploaded)->bytes();
  return *std::move(uploaded);
}

DeviceNorm WeightUploader::Put(const VectorWeights& norm) {
  return {PutVector<float>(norm.weight), PutVector<float>(norm.bias)};
}

DeviceLinear WeightUploader::Put(const LinearWeights& linear, const UploadOptions& options) {
  return {Put(linear.matrix, options), PutVector<float>(linear.bias)};
}

NormedLinear WeightUploader::PutAfter(const VectorWeights& norm, const LinearWeights& linear) {
  return {Put(linear, {.input_fits_half = OutputFitsHalf(norm), .input_is_ordered = true}),
          PutVector(InputOrderOf(linear.matrix)), PutInputPlaces(linear.matrix)};
}

void WeightUploader::PutSideBySide(const VectorWeights& norm, LinearParts parts,
                                   std::vector<NormedLinear>& target) {
  while (!parts.empty()) {
    size_t run = 1;
    while (run < parts.size() && CanSelectOutputs(parts.first(run + 1))) ++run;
    target.push_back(run == 1 ? PutAfter(norm, *parts[0])
                              : PutAfter(norm, ConcatenateOutputs(parts.first(run))));
    parts = parts.subspan(run);
  }
}

DeviceVector<int32_t> WeightUploader::PutInputPlaces(const Matrix& matrix) {
  const std::span<const int32_t> order = InputOrderOf(matrix);
  std::vector<int32_t> places(order.size());
  for (size_t place = 0; place < order.size(); ++place)
    places[order[place]] = static_cast<int32_t>(place);
  return PutVector<int32_t>(places);
}

}  // namespace spillway
