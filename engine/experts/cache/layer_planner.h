#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/experts/cache/expert_policy.h"
#include "engine/experts/cache/expert_slots.h"
#include "engine/experts/cache/miss_costs.h"
#include "engine/experts/expert_layout.h"
#include "engine/experts/expert_options.h"
#include "kernels/api/expert_ops.h"

namespace spillway {

// The size of the step in progress, and the staging memory that each of its layers reuses.
struct StepStaging {
  int rows = 0;
  int top_k = 0;
  std::span<Choice> choices;        // [rows][top_k], written by the layer's router
  std::span<Choice> predicted;      // the same from the next layer's router, run one layer early
  std::byte* host_input = nullptr;  // the experts' input; null if the CPU computes no misses
  float* host_sums = nullptr;       // the CPU's share of the experts' output
};

// The records that one layer needs in one step, sorted by where they will be computed.
struct LayerPlan {
  int layer = 0;
  size_t record_bytes = 0;
  // False for a long prompt. It needs every expert, so its misses must not evict hot records.
  bool may_keep = false;
  std::vector<int> rows;          // for each expert, the rows that chose it
  std::vector<int> first_places;  // for each expert, its start among the choices sorted by expert

  std::vector<RecordId> hits;
  std::vector<RecordId> arriving;  // hits whose transfer has not finished
  std::vector<RecordId> misses;    // those with the most rows first
  // These two divide `misses` between the device and the CPU.
  std::span<const RecordId> to_fetch;
  std::span<const RecordId> for_host;
};

// Turns a router's choices into a LayerPlan. It starts no work.
class LayerPlanner {
 public:
  // All of these must outlive it.
  LayerPlanner(const ExpertLayout& layout, MissPath miss_path, ExpertPolicy& policy,
               ExpertSlots& slots, MissCosts& costs)
      : layout_(layout), miss_path_(miss_path), policy_(policy), slots_(slots), costs_(costs) {}

  // Shows the choices to the policy, and holds the slot of every hit so that no miss can evict it.
  // The next call overwrites the result, which reuses its memory.
  const LayerPlan& Plan(int layer, const StepStaging& step);

 private:
  [[nodiscard]] int RowsOf(RecordId record) const { return plan_.rows[layout_.ExpertOf(record)]; }
  void FindHitsAndMisses(int layer);
  void SortMisses();
  size_t CountToFetch(const StepStaging& step);

  const ExpertLayout& layout_;
  MissPath miss_path_;
  ExpertPolicy& policy_;
  ExpertSlots& slots_;
  MissCosts& costs_;
  LayerPlan plan_;
  std::vector<int> miss_rows_;
};

}  // namespace spillway
