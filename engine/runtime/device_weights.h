#pragma once

#include <memory>
#include <vector>

#include "base/sizes.h"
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

struct DeviceDeltaNet {
  DeviceVector<float> conv_weights;
  DeviceVector<float> decay_rates;
  DeviceVector<float> step_biases;
  DeviceVector<float> norm;
};

// See MixerWeights.
struct DeviceMixer {
  DeviceNorm norm;
  std::vector<NormedLinear> inputs;  // fused where they are encoded alike
  DeviceLinear output;
  DeviceVector<int32_t> output_places;  // where `output` wants each channel

  DeviceVector<float> query_norm;
  DeviceVector<float> key_norm;
  DeviceVector<float> key_offsets;
  DeviceDeltaNet delta_net;
};

// The experts' logits, the shared one's gate, and padding: cuBLAS is slow with an odd count.
constexpr int GatedRouterOutputs(int experts) { return RoundUp(experts + 1, 8); }

struct DeviceLayer {
  DeviceMixer mixer;
  DeviceNorm ffn_norm;
  bool gated = false;
  std::vector<NormedLinear> ffn_input;  // gate and up, if they could not be fused; else one
  DeviceLinear down;
  NormedLinear router;
  // With a shared expert, ffn_input and down are that expert. Its gate is the router's output after
  // the experts', or a matrix of its own if the two cannot be joined.
  bool has_shared_expert = false;
  std::vector<NormedLinear> separate_shared_gate;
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

// Layer `index` of the spec, for a float16 cache. What `source` lacks stays empty.
absl::StatusOr<DeviceLayer> UploadLayer(const LayerWeights& source, const ModelSpec& spec,
                                        int index, Device& device);

// Reads, fuses and uploads the model, `threads` layers at a time.
absl::StatusOr<DeviceWeights> UploadWeights(const ModelSource& model, Device& device,
                                            KvFormat kv_format, int threads);

}  // namespace spillway
