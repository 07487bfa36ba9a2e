#include "engine/experts/cache/layer_planner.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <tuple>

namespace spillway {
namespace {

// Beyond this many choices for each expert, a step needs them all and says little about the next.
constexpr int kPromptChoicesPerExpert = 8;

}  // namespace

const LayerPlan& LayerPlanner::Plan(int layer, const StepStaging& step) {
  plan_.layer = layer;
  plan_.record_bytes = layout_.formats[layer].record_bytes();
  plan_.may_keep = std::ssize(step.choices) <= kPromptChoicesPerExpert * layout_.experts;
  plan_.rows.assign(layout_.experts, 0);
  for (const Choice& choice : step.choices) ++plan_.rows[choice.expert];
  plan_.first_places.resize(plan_.rows.size());
  std::exclusive_scan(plan_.rows.begin(), plan_.rows.end(), plan_.first_places.begin(), 0);
  policy_.Observe(layer, plan_.rows, step.rows);

  FindHitsAndMisses(layer);
  SortMisses();
  const size_t fetched = CountToFetch(step);
  plan_.to_fetch = std::span(plan_.misses).first(fetched);
  plan_.for_host = std::span(plan_.misses).subspan(fetched);
  return plan_;
}

void LayerPlanner::FindHitsAndMisses(int layer) {
  plan_.hits.clear();
  plan_.arriving.clear();
  plan_.misses.clear();
  SlotTable& table = slots_.tables().OfLayer(layer);
  for (int expert = 0; expert < layout_.experts; ++expert) {
    for (int slice = 0; plan_.rows[expert] > 0 && slice < layout_.slices; ++slice) {
      const RecordId record = layout_.RecordOf(layer, expert, slice);
      const int slot = table.Find(record);
      if (slot == kNoSlot) {
        plan_.misses.push_back(record);
        continue;
      }
      table.Hold(slot);
      if (plan_.may_keep) table.NoteHit(slot);
      (slots_.IsArriving(record) ? plan_.arriving : plan_.hits).push_back(record);
    }
  }
}

// The first misses are the ones that get fetched. Among those with equally many rows the hotter
// one comes first, since it may then stay in the cache.
void LayerPlanner::SortMisses() {
  std::ranges::sort(plan_.misses, std::greater(), [&](RecordId record) {
    return std::tuple(RowsOf(record), policy_.Score(record / layout_.slices), -record);
  });
}

size_t LayerPlanner::CountToFetch(const StepStaging& step) {
  const std::vector<RecordId>& misses = plan_.misses;
  if (slots_.tables().OfLayer(plan_.layer).size() == 0) return 0;
  if (step.host_input == nullptr || miss_path_ == MissPath::kGpu) return misses.size();
  if (miss_path_ == MissPath::kCpu || misses.empty()) return 0;
  miss_rows_.clear();
  for (const RecordId record : misses) miss_rows_.push_back(RowsOf(record));
  const size_t count = costs_.CountToFetch(miss_rows_, plan_.record_bytes, slots_.BacklogSeconds());
  if (count == 0) costs_.transfer.Decay();
  if (count == misses.size() && miss_rows_.back() == 1) costs_.host.Decay();
  return count;
}

}  // namespace spillway
