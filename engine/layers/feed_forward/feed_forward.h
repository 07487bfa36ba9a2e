#pragma once

// The dense feed-forward block: down(activation(gate(x)) * up(x)), or without a gate,
// down(activation(up(x))). A layer's shared expert is one too.

#include <vector>

#include "engine/layers/step_context.h"
#include "engine/memory/layout.h"
#include "engine/weights/weight_finder.h"

namespace spillway {

// Finds all weights but the norm. `layer.prefix` must be set.
void FindFeedForward(int width, WeightFinder& finder, StoredLayer& layer);

// `ffn` must have `up` and `down`.
StoredBlock FeedForwardBlock(const ModelSpec& spec, StoredFeedForward& ffn);

struct DeviceFeedForward {
  DeviceNorm norm;
  bool gated = false;
  std::vector<NormedLinear> inputs;  // gate and up, if they could not be fused; otherwise one
  DeviceLinear down;
};

// If `source` has no `down`, only the norm is uploaded.
DeviceFeedForward UploadFeedForward(const FeedForwardWeights& source, WeightUploader& uploader);

struct FeedForwardBuffers {
  Placed<std::byte> hidden;
  Placed<float> gate_and_up;  // used only if the two could not be fused
};

// Queues all of the block but `down`, and returns that matrix's input.
Rows QueueFeedForward(const StepContext& step, const DeviceFeedForward& ffn,
                      const FeedForwardBuffers& buffers);

}  // namespace spillway
