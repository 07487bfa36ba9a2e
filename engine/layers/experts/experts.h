#pragma once

// A mixture-of-experts block: a router, the routed experts that it picks for each token, and
// perhaps a shared expert. engine/experts holds the routed experts' weights.

#include <vector>

#include "engine/checkpoint/config_file.h"
#include "engine/experts/expert_store.h"
#include "engine/layers/feed_forward/feed_forward.h"
#include "engine/weights/architecture.h"
#include "engine/weights/weight_finder.h"

namespace spillway {

// Finds a layer's router, its routed experts, and a shared expert unless `shared_width` is 0.
// Routed experts may be stored one by one, or fused into two dense tensors. `layer.prefix` must be
// set.
void FindExperts(int shared_width, WeightFinder& finder, StoredLayer& layer);

// `defaults` with the count and top_k that config.json states. The count may be 0 only if
// `min_count` is.
ExpertSpec ReadExpertCounts(const ConfigFile& config, ExpertSpec defaults, int min_count);

// Gives experts to the layers that decoder_sparse_step and mlp_only_layers choose.
void ApplyQwenExperts(const ConfigFile& config, const ExpertSpec& defaults, Architecture& model);

struct DeviceExpertBlock {
  DeviceFeedForward shared;  // without a shared expert, it has only the block's norm
  NormedLinear router;
  bool has_shared_expert = false;
  // The shared expert's gate is one more output of the router, or lies here if the two matrices
  // cannot be fused.
  std::vector<NormedLinear> separate_shared_gate;
};

DeviceExpertBlock UploadExpertBlock(const FeedForwardWeights& source, WeightUploader& uploader);

struct ExpertBuffers {
  Placed<std::byte> input;
  int logit_stride = 0;
  Placed<float> logits;  // in each row, any shared expert's gate follows the experts'
  Placed<float> predicted_logits;
  Placed<Choice> choices;
  Placed<Choice> predicted;
  Placed<int32_t> places;      // each choice's index after sorting by expert
  Placed<int32_t> place_rows;  // the row at each such index
  Placed<ExpertJob> jobs;
  Placed<float> outputs;
  Placed<std::byte> workspace;
  Placed<float> shared;
};

ExpertBuffers PlanExpertBuffers(const ModelSpec& spec, const ExpertLayout& experts,
                                bool has_shared_expert, const Device& device, int rows,
                                Layout& layout);

// Queues the expert blocks of one step.
struct ExpertPass {
  // Adds the block's output to the residual. `index` counts only layers with experts, and `next` is
  // the block after this one, if any. Only offloaded experts can fail.
  [[nodiscard]] absl::Status Queue(int index, const DeviceExpertBlock& block,
                                   const DeviceExpertBlock* next) const;

  const StepContext& step;
  const ExpertStore& experts;
  const ExpertBuffers& buffers;
  const FeedForwardBuffers& shared_buffers;

 private:
  [[nodiscard]] RouteOp Route(const DeviceExpertBlock& block, std::byte* normed,
                              Placed<float> target) const;
  [[nodiscard]] std::unique_ptr<Fence> Predict(const DeviceExpertBlock& next) const;
  void QueueSharedExpert(const DeviceExpertBlock& block, CombineOp& combine) const;
};

}  // namespace spillway
