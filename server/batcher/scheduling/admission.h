#pragma once

#include <cstdint>

#include "engine/runtime/engine.h"
#include "server/batcher/scheduling/sequence_pool.h"
#include "server/batcher/scheduling/step_runner.h"

namespace spillway {

// Decides which waiting sequences get a slot, and who is preempted to make room for them.
class Admission {
 public:
  Admission(const Engine& engine, SequencePool& pool, StepRunner& runner)
      : engine_(engine), pool_(pool), runner_(runner) {}

  // Preempting may need the steps in flight collected, so an error means that the engine failed.
  absl::Status Admit();

 private:
  void AdmitInOrder();
  absl::Status AdmitByFairShare();
  [[nodiscard]] bool PreemptionCouldFree(Owner asker, int64_t tokens) const;
  absl::StatusOr<bool> PreemptUntilFits(Sequence& sequence);
  [[nodiscard]] int64_t UnreservedTokens() const;
  [[nodiscard]] bool Fits(const Sequence& sequence, int64_t unreserved) const;

  const Engine& engine_;
  SequencePool& pool_;
  StepRunner& runner_;
};

}  // namespace spillway
