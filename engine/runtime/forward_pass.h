#pragma once

#include "engine/experts/expert_store.h"
#include "engine/kv/kv_cache.h"
#include "engine/runtime/device_weights.h"
#include "engine/runtime/scratch_plan.h"

namespace spillway {

// The decoder for every family: queues a step's ops, from tokens to samples. It allocates nothing.
struct ForwardPass {
  // Embeds before layer 0 and samples after the last. Only offloaded experts can fail here.
  [[nodiscard]] absl::Status Queue(int first_layer, int end_layer) const;
  [[nodiscard]] StepContext Context() const;

  Device& device;
  const ModelSpec& spec;
  const DeviceWeights& weights;
  const ExpertStore& experts;
  const KvCache& cache;
  const StepShape& shape;
  const InputLayout& inputs;
  const ScratchPlan& plan;
  std::byte* scratch;
  float* residual;
  int32_t* slot_tokens;
  float* host_logits = nullptr;  // see StepPlan::logits

 private:
  void Sample(const StepContext& step, int first_row, int rows) const;
};

}  // namespace spillway
