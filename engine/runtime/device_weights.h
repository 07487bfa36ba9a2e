#pragma once

#include <memory>
#include <vector>

#include "engine/layers/experts/experts.h"
#include "engine/layers/feed_forward/feed_forward.h"
#include "engine/layers/mixer.h"

namespace spillway {

struct DeviceLayer {
  DeviceMixer mixer;
  // One of these two is empty.
  DeviceFeedForward ffn;
  DeviceExpertBlock experts;
};

struct DeviceWeights {
  std::shared_ptr<DeviceMatrix> embedding;
  std::shared_ptr<DeviceMatrix> position_embedding;
  std::vector<DeviceLayer> layers;
  DeviceNorm final_norm;
  NormedLinear head;
  size_t bytes = 0;
};

// Fuses and uploads layer `index` of the spec. What `source` lacks stays empty.
DeviceLayer UploadLayer(const LayerWeights& source, const ModelSpec& spec, int index,
                        KvFormat kv_format, WeightUploader& uploader);

// Reads, fuses and uploads the model, `threads` layers at a time.
absl::StatusOr<DeviceWeights> UploadWeights(const ModelSource& model, Device& device,
                                            KvFormat kv_format, int threads);

}  // namespace spillway
