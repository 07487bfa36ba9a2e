#include "server/service/grammar/mask_queue.h"

#include "engine/text/grammar/work_budget.h"

namespace spillway {
namespace {

constexpr int kMaxThreadsPerQueue = 2;

}  // namespace

void MaskQueue::Post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  if (closing_.stop_requested()) return;
  tasks_.push_back(std::move(task));
  if (runs_ == kMaxThreadsPerQueue) return;
  ++runs_;
  PostRunLocked();
}

void MaskQueue::Close() {
  const std::scoped_lock lock(mutex_);
  closing_.request_stop();
  tasks_.clear();
}

void MaskQueue::PostRunLocked() {
  workers_.Post(Workers::Kind::kMask, cost_,
                {ticket_, [self = shared_from_this()] { self->RunOne(); }});
}

void MaskQueue::RunOne() {
  std::unique_lock lock(mutex_);
  if (!tasks_.empty()) {
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    const std::chrono::nanoseconds before = ThreadTime();
    task();
    const TaskCost cost = CostOfTime(ThreadTime() - before);
    lock.lock();
    cost_ = cost;
  }
  if (tasks_.empty()) {
    --runs_;
  } else {
    PostRunLocked();
  }
}

}  // namespace spillway
