#include "server/service/workers.h"

#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <iterator>

#include "base/sizes.h"
#include "server/service/catch_exceptions.h"

namespace spillway {

WorkerPool::WorkerPool(const Options& options) : threads_per_client_(options.threads_per_client) {
  for (int i = 0; i < options.threads; ++i) {
    threads_.emplace_back([this, niceness = options.niceness] {
      // On Linux this applies to the calling thread alone.
      if (niceness != 0) setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + niceness);
      Work();
    });
    pthread_setname_np(threads_.back().native_handle(), options.name);
  }
}

WorkerPool::~WorkerPool() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  posted_.notify_all();
}

void WorkerPool::Post(Task task) {
  const uint64_t id = task.ticket->owner().client;
  const std::scoped_lock lock(mutex_);
  std::list<uint64_t> entry = {id};  // allocated first, so that a failure changes nothing
  Client& client = clients_[id];
  client.waiting.push_back(std::move(task));
  if (client.waiting.size() == 1) queue_.splice(queue_.end(), entry);
  posted_.notify_one();  // under the lock: once the task has run, the pool may be destroyed
}

std::vector<WorkerPool::Task> WorkerPool::TakeCancelled() {
  std::vector<Task> cancelled;
  const std::scoped_lock lock(mutex_);
  queue_.remove_if([&](uint64_t id) {
    Client& client = clients_.at(id);
    const auto ended = std::ranges::stable_partition(
        client.waiting, [](const Task& task) { return task.ticket->status().ok(); });
    std::ranges::move(ended, std::back_inserter(cancelled));
    client.waiting.erase(ended.begin(), ended.end());
    if (!client.waiting.empty()) return false;
    if (client.running == 0) clients_.erase(id);
    return true;
  });
  return cancelled;
}

void WorkerPool::Work() {
  std::unique_lock lock(mutex_);
  while (true) {
    Task task = TakeNextLocked();
    if (!task.ticket) {
      // Any tasks that are left belong to a client whose running threads will take them.
      if (stopping_) return;
      posted_.wait(lock);
      continue;
    }
    const uint64_t id = task.ticket->owner().client;
    lock.unlock();
    CatchExceptions(task.run).IgnoreError();
    task = {};
    lock.lock();
    Client& client = clients_.at(id);
    if (--client.running == 0 && client.waiting.empty()) clients_.erase(id);
  }
}

WorkerPool::Task WorkerPool::TakeNextLocked() {
  const auto turn = std::ranges::find_if(
      queue_, [&](uint64_t id) { return clients_.at(id).running < threads_per_client_; });
  if (turn == queue_.end()) return {};
  Client& client = clients_.at(*turn);
  auto next = client.waiting.begin();
  if (std::exchange(client.smallest_next, !client.smallest_next) && next->size > 0) {
    next = std::ranges::min_element(client.waiting, {}, &Task::size);
  }
  Task task = std::move(*next);
  client.waiting.erase(next);
  ++client.running;
  if (client.waiting.empty()) {
    queue_.erase(turn);
  } else {
    queue_.splice(queue_.end(), queue_, turn);
  }
  return task;
}

TaskCost CostOfBytes(size_t bytes) {
  if (bytes <= 128 * kKiB) return TaskCost::kLight;
  return bytes <= 2 * kMiB ? TaskCost::kMedium : TaskCost::kHeavy;
}

TaskCost CostOfTime(std::chrono::nanoseconds time) {
  if (time <= TimeLimitOf(TaskCost::kLight)) return TaskCost::kLight;
  return time <= TimeLimitOf(TaskCost::kMedium) ? TaskCost::kMedium : TaskCost::kHeavy;
}

std::chrono::nanoseconds TimeLimitOf(TaskCost cost) {
  if (cost == TaskCost::kLight) return std::chrono::milliseconds(100);
  if (cost == TaskCost::kMedium) return std::chrono::seconds(1);
  return std::chrono::nanoseconds::max();
}

void Workers::ExpediteCancelled() {
  for (WorkerPool* pool : {&compiles_, &medium_, &heavy_}) {
    for (WorkerPool::Task& task : pool->TakeCancelled()) intake_.Post(std::move(task));
  }
}

WorkerPool& Workers::PoolFor(Kind kind, TaskCost cost) {
  if (cost != TaskCost::kLight) return cost == TaskCost::kMedium ? medium_ : heavy_;
  switch (kind) {
    case Kind::kIntake:
      return intake_;
    case Kind::kCompile:
      return compiles_;
    case Kind::kMask:
      return masks_;
    case Kind::kOutput:
      break;
  }
  return output_;
}

}  // namespace spillway
