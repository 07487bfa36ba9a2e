#pragma once

#include "engine/kv/kv_cache.h"
#include "engine/runtime/device_weights.h"
#include "engine/runtime/scratch_plan.h"

namespace spillway {

// The one decoder: queues a step's ops, from tokens to samples. It allocates nothing.
struct ForwardPass {
  void Queue() const;

  Device& device;
  const ModelSpec& spec;
  const DeviceWeights& weights;
  const KvCache& cache;
  const StepShape& shape;
  const InputLayout& inputs;
  const ScratchPlan& plan;
  std::byte* scratch;
  int32_t* slot_tokens;

 private:
  template <typename T>
  [[nodiscard]] T* Input(Placed<T> array) const {
    return array.In(plan.inputs.In(scratch));
  }

  // Writes the residual, normalised, at `target` in the form that `consumer` reads.
  Rows Normalise(const DeviceNorm& norm, const NormedLinear& consumer, int rows,
                 const int32_t* source_rows, std::byte* target) const;
  void Multiply(const DeviceLinear& linear, Rows input, Rows output, Epilogue epilogue,
                Activation activation) const;
  void AddToResidual(const DeviceLinear& linear, Rows input) const;
  void ProjectSideBySide(const DeviceNorm& norm, const std::vector<NormedLinear>& parts,
                         float* output, int stride) const;
  void Attend(int layer_index) const;
  void FeedForward(const DeviceLayer& layer) const;
  void Sample(int first_row, int rows) const;
};

}  // namespace spillway
