#pragma once

#include <set>
#include <unordered_map>

#include "engine/experts/expert_layout.h"
#include "engine/runtime/device_weights.h"
#include "engine/runtime/step_inputs.h"

namespace spillway {

struct ExpertBuffers {
  Placed<std::byte> input;
  int logit_stride = 0;
  Placed<float> logits;  // each row goes on with the shared expert's gate, if there is one
  Placed<float> predicted_logits;
  Placed<Choice> choices;
  Placed<Choice> predicted;
  Placed<int32_t> places;
  Placed<int32_t> place_rows;
  Placed<ExpertJob> jobs;
  Placed<float> outputs;
  Placed<std::byte> workspace;
  Placed<float> shared;
};

// Where a step's buffers lie in scratch. The layers' buffers and the logits' share their room.
struct ScratchPlan {
  Placed<float> residual;
  Placed<SampleResult> results;

  Placed<std::byte> normed;  // a norm's or a mixer's output
  Placed<float> projected;   // the outputs of a mixer's input matrices
  Placed<float> ungated;     // see StripGatesOp
  Placed<std::byte> hidden;
  Placed<float> gate_and_up;
  Placed<std::byte> workspace;
  ExpertBuffers experts;

  int logit_chunk_rows = 0;
  int logit_stride = 0;
  Placed<std::byte> head_input;
  Placed<float> logits;
  Placed<std::byte> logit_workspace;

  Placed<std::byte> inputs;  // last, because only its size varies under one graph
  size_t bytes = 0;
};

// From one row of ScratchPlan::projected to the next, in a layer with that mixer.
int ProjectedStride(const ModelSpec& spec, Mixer mixer);

class ScratchPlanner {
 public:
  // The references must outlive the planner. Logits are computed in chunks of about `logit_bytes`.
  ScratchPlanner(const ModelSpec& spec, const DeviceWeights& weights, ExpertLayout experts,
                 const Device& device, size_t logit_bytes);

  // A step that runs in parts keeps its residual elsewhere.
  ScratchPlan Plan(const StepShape& shape, bool with_residual = true);

 private:
  size_t LayerWorkspace(int rows);
  [[nodiscard]] size_t MixerWorkspace(const StepShape& shape) const;
  ExpertBuffers PlanExperts(int rows, Layout& layout) const;

  const ModelSpec& spec_;
  const DeviceWeights& weights_;
  ExpertLayout experts_;
  const Device& device_;
  int most_logit_rows_;
  std::vector<const DeviceMatrix*> layer_matrices_;
  std::set<Mixer> mixers_;
  size_t projected_width_ = 0;
  size_t normed_row_bytes_ = 0;
  size_t hidden_row_bytes_ = 0;
  size_t unfused_width_ = 0;
  bool has_shared_expert_ = false;
  std::unordered_map<int, size_t> layer_workspaces_;
};

}  // namespace spillway
