#pragma once

#include <memory>
#include <vector>

#include "engine/models/model_source.h"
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

// A linear layer that reads a norm's output, which the norm writes in the order that it wants.
struct NormedLinear {
  DeviceLinear linear;
  DeviceVector<int32_t> input_order;
  DeviceVector<int32_t> input_places;  // its inverse
};

struct DeviceLayer {
  DeviceNorm attention_norm;
  std::vector<NormedLinear> qkv;  // one if the three could be fused
  DeviceVector<float> query_norm;
  DeviceVector<float> key_norm;
  DeviceVector<float> key_offsets;
  DeviceVector<int32_t> attention_places;  // where attention_output wants each channel
  DeviceLinear attention_output;
  DeviceNorm ffn_norm;
  bool gated = false;
  std::vector<NormedLinear> ffn_input;  // gate and up, if they could not be fused; else one
  DeviceLinear down;
  // With experts, ffn_input and down are the shared expert. If there is none, its gate is empty.
  NormedLinear router;
  std::vector<NormedLinear> shared_expert_gate;
};

struct DeviceWeights {
  std::shared_ptr<DeviceMatrix> embedding;
  std::shared_ptr<DeviceMatrix> position_embedding;
  DeviceVector<float> rotary_frequencies;
  std::vector<DeviceLayer> layers;
  DeviceNorm final_norm;
  NormedLinear head;
  size_t bytes = 0;
};

// For a float16 cache. What `source` lacks stays empty.
absl::StatusOr<DeviceLayer> UploadLayer(const LayerWeights& source, const ModelSpec& spec,
                                        Device& device);

// Reads, fuses and uploads the model, `threads` layers at a time.
absl::StatusOr<DeviceWeights> UploadWeights(const ModelSource& model, Device& device,
                                            KvFormat kv_format, int threads);

}  // namespace spillway
