#pragma once

#include <algorithm>
#include <vector>

#include "engine/runtime/step.h"
#include "server/batcher/sequence/sequence.h"

namespace spillway {

// A step that is split by layers into parts, of which the engine has run some. Its tokens count as
// computed only with the last part, so abandoning it leaves nothing to undo. Its members must
// neither change nor be destroyed while they are `in_split_step`, since the plan points into them.
class SplitStep {
 public:
  [[nodiscard]] bool active() const { return !members_.empty(); }
  [[nodiscard]] const StepPlan& next_part() const { return plan_; }
  [[nodiscard]] const std::vector<Sequence*>& members() const { return members_; }
  [[nodiscard]] int tokens() const { return tokens_; }  // 0 unless it is active
  [[nodiscard]] bool has_live_member() const {
    return !std::ranges::all_of(members_, &Sequence::ended);
  }

  // Replaces any active step.
  void Begin(const StepPlan& plan, const std::vector<Sequence*>& members) {
    Clear();
    plan_ = plan;
    members_ = members;
    for (Sequence* member : members_) member->in_split_step = true;
    for (const SequenceStep& step : plan.sequences) tokens_ += static_cast<int>(step.tokens.size());
  }
  void SetNextLayers(int first, int end) {
    plan_.first_layer = first;
    plan_.end_layer = end;
  }
  void Clear() {
    for (Sequence* member : members_) member->in_split_step = false;
    members_.clear();
    tokens_ = 0;
  }

 private:
  StepPlan plan_;
  std::vector<Sequence*> members_;
  int tokens_ = 0;
};

}  // namespace spillway
