#include "server/batcher/scheduling/parted_step.h"

#include <algorithm>

namespace spillway {

bool PartedStep::deserted() const {
  return under_way() &&
         std::ranges::all_of(members_, [](const Sequence* member) { return member->ended; });
}

void PartedStep::Begin(const StepPlan& plan, const std::vector<Sequence*>& members) {
  Clear();
  plan_ = plan;
  members_ = members;
  for (Sequence* member : members_) member->in_parts = true;
  for (const SequenceStep& step : plan_.sequences) tokens_ += static_cast<int>(step.tokens.size());
}

void PartedStep::SetNextLayers(int first, int end) {
  plan_.first_layer = first;
  plan_.end_layer = end;
}

void PartedStep::Clear() {
  for (Sequence* member : members_) member->in_parts = false;
  members_.clear();
  tokens_ = 0;
}

}  // namespace spillway
