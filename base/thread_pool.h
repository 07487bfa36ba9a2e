#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/status.h"

namespace spillway {

// Runs loops whose iterations last microseconds. Tasks go to whichever thread asks first, the
// caller included, so nobody waits for a worker that is asleep or has no core. Idle workers spin
// for a moment, then sleep. Only one thread at a time may call Run.
class ThreadPool {
 public:
  // `thread` is below threads(), and differs between tasks that run at the same time.
  using Task = absl::FunctionRef<void(int index, int thread)>;

  // `threads` counts the caller.
  static absl::StatusOr<std::unique_ptr<ThreadPool>> Start(int threads);

  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  [[nodiscard]] int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Returns once `task` has run for every index below `count`. They start in order.
  void Run(int count, Task task);

  // Calls `each` for every row, on several threads if there is enough work to pay for that.
  void ForEachRow(int rows, int values_per_row, absl::FunctionRef<void(int row)> each);

  // Lets a task wait for the result of one with a lower index, which has certainly started.
  static void AwaitEarlierTask(absl::FunctionRef<bool()> done);

 private:
  ThreadPool() = default;

  void Work(int thread);
  void RunUnclaimed(int thread);
  void Wake(std::atomic<bool>& asleep, std::condition_variable& condition);

  // The loop in progress. A thread may read count_ and task_ only after it has claimed an index.
  alignas(64) std::atomic<int> unclaimed_ = 0;
  int count_ = 0;
  const Task* task_ = nullptr;
  alignas(64) std::atomic<int> unfinished_ = 0;

  alignas(64) std::atomic<bool> stopping_ = false;
  std::atomic<bool> worker_asleep_ = false;
  std::atomic<bool> caller_asleep_ = false;
  std::mutex mutex_;
  std::condition_variable work_posted_;
  std::condition_variable work_finished_;
  std::vector<std::thread> workers_;
};

}  // namespace spillway
