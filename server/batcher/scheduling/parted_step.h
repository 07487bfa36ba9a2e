#pragma once

#include <vector>

#include "engine/runtime/step.h"
#include "server/batcher/sequence.h"

namespace spillway {

// A step of which the engine has run some layers. Its members count as fed only with the last
// part, so giving it up leaves nothing to undo. They are marked `in_parts`, and must neither
// change nor go away while they are, because the plan points into them.
class PartedStep {
 public:
  [[nodiscard]] bool under_way() const { return !members_.empty(); }
  [[nodiscard]] const StepPlan& next_part() const { return plan_; }
  [[nodiscard]] const std::vector<Sequence*>& members() const { return members_; }
  [[nodiscard]] int tokens() const { return tokens_; }  // 0 unless it is under way
  // Nobody waits for its results any more.
  [[nodiscard]] bool deserted() const;

  // Takes the place of any step under way.
  void Begin(const StepPlan& plan, const std::vector<Sequence*>& members);
  void SetNextLayers(int first, int end);
  void Clear();

 private:
  StepPlan plan_;
  std::vector<Sequence*> members_;
  int tokens_ = 0;
};

}  // namespace spillway
