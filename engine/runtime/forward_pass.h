#pragma once

#include "engine/experts/expert_store.h"
#include "engine/kv/kv_cache.h"
#include "engine/runtime/device_weights.h"
#include "engine/runtime/scratch_plan.h"

namespace spillway {

// The one decoder: queues a step's ops, from tokens to samples. It allocates nothing.
struct ForwardPass {
  // Embeds before layer 0 and samples after the last. Only offloaded experts can fail here.
  [[nodiscard]] absl::Status Queue(int first_layer, int end_layer) const;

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
  friend class BlockRunner;

  template <typename T>
  [[nodiscard]] T* Input(Placed<T> array) const {
    return array.In(plan.inputs.In(scratch));
  }

  [[nodiscard]] static Rows InputFor(const DeviceLinear& linear, std::byte* data);
  // Writes the step's residual, normalised, at `target` in the form that `consumer` reads.
  [[nodiscard]] NormOp NormFor(const DeviceNorm& norm, const NormedLinear& consumer,
                               std::byte* target) const;
  [[nodiscard]] MatMulOp Product(const DeviceLinear& linear, Rows input, Rows output,
                                 Epilogue epilogue = Epilogue::kStore,
                                 Activation activation = Activation::kNone) const;
  void AddToResidual(const DeviceLinear& linear, Rows input) const;
  void ProjectSideBySide(const DeviceNorm& norm, const std::vector<NormedLinear>& parts,
                         float* output, int stride) const;
  // These two return the input of the block's last product.
  [[nodiscard]] Rows Mix(int layer_index) const;
  [[nodiscard]] Rows FeedForwardHidden(const DeviceLayer& layer) const;
  // One for each kind of mixer, from plan.projected to `output`.
  void Attend(int layer_index, const Rows& output) const;
  void RunDeltaNet(int layer_index, const Rows& output) const;
  [[nodiscard]] absl::Status MixExperts(int layer_index) const;
  [[nodiscard]] RouteOp Route(const DeviceLayer& layer, std::byte* normed,
                              Placed<float> target) const;
  [[nodiscard]] std::unique_ptr<Fence> Predict(const DeviceLayer& next) const;
  void RunSharedExpert(const DeviceLayer& layer, CombineOp& combine) const;
  void Sample(int first_row, int rows) const;
};

}  // namespace spillway
