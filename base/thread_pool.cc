#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <system_error>

#include "base/progress.h"
#include "base/sizes.h"

namespace spillway {
namespace {

using std::chrono::microseconds;

// Waking a thread takes longer than an op, so a worker spins through the gaps between the ops of a
// step, and beside a GPU through several layers that have no work for it.
constexpr microseconds kWorkerSpinTime(4000);
constexpr microseconds kCallerSpinTime(500);
// After this a spinning worker lets any other thread have its core.
constexpr microseconds kWorkerYieldsAfter(10);

constexpr int kValuesWorthATask = 8192;

void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

template <typename Condition>
bool SpinUntil(Condition met, microseconds limit, microseconds yield_after) {
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    for (int i = 0; i < 16; ++i) {
      if (met()) return true;
      Pause();
    }
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > limit) return false;
    if (waited > yield_after) std::this_thread::yield();
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<ThreadPool>> ThreadPool::Start(int threads) {
  std::unique_ptr<ThreadPool> pool(new ThreadPool);
  try {
    for (int thread = 1; thread < threads; ++thread) {
      pool->workers_.emplace_back(&ThreadPool::Work, pool.get(), thread);
    }
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(
        fmt::format("cannot start {} threads ({}); lower --threads", threads, error.what()));
  }
  return pool;
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  Wake(worker_asleep_, work_posted_);
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::Run(int count, Task task) {
  if (count <= 1 || workers_.empty()) {
    for (int index = 0; index < count; ++index) {
      task(index, 0);
      NoteProgress();
    }
    return;
  }
  task_ = &task;
  count_ = count;
  unfinished_.store(count, std::memory_order_relaxed);
  unclaimed_ = count;
  Wake(worker_asleep_, work_posted_);
  RunUnclaimed(0);

  const auto finished = [this] { return unfinished_ == 0; };
  if (unfinished_ == 0 || SpinUntil(finished, kCallerSpinTime, kCallerSpinTime)) return;
  std::unique_lock lock(mutex_);
  for (caller_asleep_ = true; !finished(); caller_asleep_ = true) work_finished_.wait(lock);
  caller_asleep_ = false;
}

void ThreadPool::ForEachRow(int rows, int values_per_row, absl::FunctionRef<void(int)> each) {
  const int rows_per_task =
      std::max({1, kValuesWorthATask / std::max(values_per_row, 1), rows / (4 * threads())});
  Run(CeilDiv(rows, rows_per_task), [&](int index, int /*thread*/) {
    const int end = std::min(rows, (index + 1) * rows_per_task);
    for (int row = index * rows_per_task; row < end; ++row) each(row);
  });
}

void ThreadPool::AwaitEarlierTask(absl::FunctionRef<bool()> done) {
  while (!SpinUntil(done, kWorkerSpinTime, kWorkerYieldsAfter)) {
    std::this_thread::sleep_for(kWorkerYieldsAfter);
  }
}

void ThreadPool::Work(int thread) {
  const auto needed = [this] { return unclaimed_ > 0 || stopping_; };
  while (!stopping_) {
    if (SpinUntil(needed, kWorkerSpinTime, kWorkerYieldsAfter)) {
      RunUnclaimed(thread);
      continue;
    }
    // Any wake-up restarts the spin: if this loop is already over, the next one is near.
    std::unique_lock lock(mutex_);
    worker_asleep_ = true;
    if (!needed()) work_posted_.wait(lock);
  }
}

void ThreadPool::RunUnclaimed(int thread) {
  int done = 0;
  for (int left = unclaimed_--; left > 0; left = unclaimed_--) {
    (*task_)(count_ - left, thread);
    ++done;
    if (thread == 0) NoteProgress();  // one thread alone, so that the count stays in its cache
  }
  if (done > 0 && unfinished_.fetch_sub(done) == done) Wake(caller_asleep_, work_finished_);
}

// A sleeper sets its flag before it checks its condition, and the waker reads the flag after it
// has made the condition true, so one of them sees the other.
void ThreadPool::Wake(std::atomic<bool>& asleep, std::condition_variable& condition) {
  if (!asleep) return;
  {
    const std::lock_guard lock(mutex_);
    asleep = false;
  }
  condition.notify_all();
}

}  // namespace spillway
