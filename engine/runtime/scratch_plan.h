#pragma once

#include <unordered_map>

#include "engine/runtime/device_weights.h"
#include "engine/runtime/step_inputs.h"

namespace spillway {

// Where a step's buffers lie in scratch. The layers' buffers and the logits' share their room.
struct ScratchPlan {
  Placed<float> residual;
  Placed<SampleResult> results;

  Placed<std::byte> normed;  // a norm's or attention's output
  Placed<float> qkv;
  Placed<std::byte> hidden;
  Placed<float> gate_and_up;
  Placed<std::byte> workspace;

  int logit_chunk_rows = 0;
  int logit_stride = 0;
  Placed<std::byte> head_input;
  Placed<float> logits;
  Placed<std::byte> logit_workspace;

  Placed<std::byte> inputs;  // last, because only its size varies under one graph
  size_t bytes = 0;
};

class ScratchPlanner {
 public:
  // All three must outlive the planner. Logits are computed in chunks of about `logit_bytes`.
  ScratchPlanner(const ModelSpec& spec, const DeviceWeights& weights, const Device& device,
                 size_t logit_bytes);

  ScratchPlan Plan(const StepShape& shape);

 private:
  size_t LayerWorkspace(int rows);

  const ModelSpec& spec_;
  const DeviceWeights& weights_;
  const Device& device_;
  int most_logit_rows_;
  std::vector<const DeviceMatrix*> layer_matrices_;
  size_t normed_row_bytes_ = 0;
  size_t hidden_row_bytes_ = 0;
  bool has_unfused_gate_ = false;
  std::unordered_map<int, size_t> layer_workspaces_;
};

}  // namespace spillway
