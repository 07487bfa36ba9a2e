#pragma once

// A mixture-of-experts layer is a RouteOp, any number of ExpertsOps, and a CombineOp.
// Each row (token) makes top_k choices of an expert. A choice's "place" is its index once all the
// layer's choices are sorted by expert, so each expert's work is a run of consecutive places.

#include <algorithm>
#include <array>
#include <span>

#include "kernels/api/expert_format.h"
#include "kernels/api/ops.h"

namespace spillway {

inline constexpr int kMaxLayerRecords = 2048;  // experts times slices
inline constexpr int kMaxTopK = 32;

struct Choice {
  int32_t expert = 0;
  float weight = 0;
};

// Applies one record (a slice of an expert, see ExpertFormat) to a run of places.
struct ExpertJob {
  const std::byte* record = nullptr;
  int32_t first_place = 0;
  int16_t rows = 0;  // 0 is no work
  int16_t slice = 0;
};

// The most rows in a job: 8, 16, 32 or 64, so that most experts need one job and waste little.
constexpr int JobRows(int choices, int experts) {
  return choices <= 4 * experts    ? 8
         : choices <= 10 * experts ? 16
         : choices <= 24 * experts ? 32
                                   : 64;
}

// An upper bound on the jobs for this many choices, if each expert is one slice.
constexpr int MaxJobs(int choices, int experts) {
  const int chosen = std::min(choices, experts);
  return chosen + (choices - chosen) / JobRows(choices, experts);
}

// A softmax over each row's logits, then its top_k experts, best first and lowest id among equals.
// Logits that are not finite still give distinct valid ids, with weights that are NaN.
struct RouteOp {
  int rows = 0;
  int experts = 0;
  int top_k = 0;
  bool normalise_weights = true;
  const float* logits = nullptr;  // [rows][stride()]

  Choice* choices = nullptr;  // [rows][top_k]
  // Optional, both or neither. Places rise with the expert's id, in any order within an expert.
  int32_t* places = nullptr;      // [rows][top_k]
  int32_t* place_rows = nullptr;  // the row of each place

  // Optional, for resident experts in one slice each: writes MaxJobs jobs of up to JobRows rows.
  ExpertJob* jobs = nullptr;
  const std::byte* records = nullptr;
  size_t record_bytes = 0;

  // Optional copies for the host, in staging memory.
  Choice* host_choices = nullptr;
  Rows input;  // 16-bit, with a stride that is a multiple of 8; read only for host_input
  void* host_input = nullptr;

  int other_columns = 0;  // after each row's logits

  [[nodiscard]] constexpr int stride() const { return experts + other_columns; }
};

// For each place of each job: outputs[slice][place] = down(activation(gate(x)) * up(x)), where x
// is the place's row of input. Other outputs stay as they are.
struct ExpertsOp {
  ExpertFormat format;
  Activation activation = Activation::kSilu;
  int choices = 0;   // of the whole layer
  int job_rows = 0;  // no job has more; at most 64
  Rows input;        // float16, with stride hidden_size
  const int32_t* place_rows = nullptr;
  // Give either `jobs` or `routed_jobs`. `jobs` is ordinary host memory, and is read before Run
  // returns.
  std::span<const ExpertJob> jobs;
  const ExpertJob* routed_jobs = nullptr;  // as a RouteOp just wrote them
  int routed_job_count = 0;
  float* outputs = nullptr;   // [slices][choices][hidden_size]
  void* workspace = nullptr;  // Device::ExpertsWorkspace bytes
};

// Records of one layer, numbered expert * slices + slice.
struct RecordSet {
  std::array<uint32_t, kMaxLayerRecords / 32> words = {};

  [[nodiscard]] constexpr bool contains(int record) const {
    return (words[record / 32] >> (record % 32) & 1) != 0;
  }
  constexpr void insert(int record) { words[record / 32] |= 1U << (record % 32); }
};

// residual[r] += the weighted sum of its choices' outputs over all slices, in a fixed order,
//                + extra[r] + sigmoid(SharedGate(r)) * shared[r]
struct CombineOp {
  int rows = 0;
  int width = 0;  // a multiple of 8
  int top_k = 0;
  int slices = 1;
  const Choice* choices = nullptr;
  const int32_t* places = nullptr;
  const float* outputs = nullptr;
  RecordSet skipped;              // computed elsewhere, so their outputs are undefined
  const float* extra = nullptr;   // optional; may be staging memory
  const float* shared = nullptr;  // optional, with its gate
  const float* shared_gate = nullptr;
  int gate_stride = 1;
  float* residual = nullptr;

  [[nodiscard]] constexpr float SharedGate(size_t row) const {
    return shared_gate[row * gate_stride];
  }
};

}  // namespace spillway
