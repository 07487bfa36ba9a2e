#include "server/service/grammar/mask_lane.h"

#include <utility>

#include "engine/text/grammar/work_budget.h"

namespace spillway {
namespace {

constexpr int kThreadsForALane = 2;

}  // namespace

void MaskLane::Post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  if (closing_.stop_requested()) return;
  tasks_.push_back(std::move(task));
  if (turns_ == kThreadsForALane) return;
  ++turns_;
  AskForTurnLocked();
}

void MaskLane::Close() {
  const std::scoped_lock lock(mutex_);
  closing_.request_stop();
  tasks_.clear();
}

void MaskLane::AskForTurnLocked() {
  workers_.Post(Workers::Kind::kMask, effort_,
                {ticket_, [self = shared_from_this()] { self->TakeTurn(); }});
}

void MaskLane::TakeTurn() {
  std::unique_lock lock(mutex_);
  if (!tasks_.empty()) {
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    const std::chrono::nanoseconds before = ThreadTime();
    task();
    const Effort effort = EffortOfTime(ThreadTime() - before);
    lock.lock();
    effort_ = effort;
  }
  if (tasks_.empty()) {
    --turns_;
  } else {
    AskForTurnLocked();
  }
}

}  // namespace spillway
