#pragma once

#include <unordered_map>
#include <vector>

#include "engine/experts/expert_layout.h"
#include "engine/runtime/device_weights.h"
#include "engine/runtime/step_inputs.h"

namespace spillway {

// Where a step's buffers lie in scratch. The layers' buffers and the logits' share their room.
struct ScratchPlan {
  Placed<float> residual;
  Placed<SampleResult> results;

  Placed<std::byte> normed;  // see StepContext
  Placed<std::byte> workspace;
  MixerBuffers mixer;
  FeedForwardBuffers ffn;
  ExpertBuffers experts;

  int logit_chunk_rows = 0;
  int logit_stride = 0;
  Placed<std::byte> head_input;
  Placed<float> logits;
  Placed<std::byte> logit_workspace;

  Placed<std::byte> inputs;  // last, as its size alone varies between replays of a graph
  size_t bytes = 0;
};

class ScratchPlanner {
 public:
  // The references must outlive the planner. Logits are computed in chunks of about `logit_bytes`.
  ScratchPlanner(const ModelSpec& spec, const DeviceWeights& weights, ExpertLayout experts,
                 const Device& device, size_t logit_bytes);

  // A step that is split by layers keeps its residual elsewhere.
  ScratchPlan Plan(const StepShape& shape, bool with_residual = true);

 private:
  size_t MatMulWorkspace(int rows);

  const ModelSpec& spec_;
  const DeviceWeights& weights_;
  ExpertLayout experts_;
  const Device& device_;
  int max_logit_rows_;
  std::vector<const DeviceMatrix*> layer_matrices_;
  std::vector<const Mixer*> mixers_;
  MixerWidths mixer_widths_;  // this and the next three are the largest in any layer
  size_t normed_row_bytes_ = 0;
  size_t hidden_row_bytes_ = 0;
  size_t unfused_width_ = 0;
  bool has_shared_expert_ = false;
  std::unordered_map<int, size_t> matmul_workspaces_;  // by rows
};

}  // namespace spillway
