#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "tests/unit/support/random.h"

namespace spillway {

inline void SleepAtRandom(Random& random) {
  if (random.Below(4) == 0)
    std::this_thread::sleep_for(std::chrono::microseconds(random.Below(200)));
}

// Runs tasks in order on its own thread, after random delays. Tasks are numbered from 1.
class LateQueue {
 public:
  explicit LateQueue(uint64_t seed) : random_(seed), thread_([this] { Work(); }) {}
  ~LateQueue() { Add(nullptr); }

  int Add(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    changed_.notify_all();
    return ++added_;
  }
  [[nodiscard]] bool HasRun(int task) {
    const std::lock_guard lock(mutex_);
    return finished_ >= task;
  }
  void WaitFor(int task) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return finished_ >= task; });
  }

 private:
  void Work() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return !tasks_.empty(); });
      const std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      if (!task) return;
      lock.unlock();
      SleepAtRandom(random_);
      task();
      lock.lock();
      ++finished_;
      changed_.notify_all();
    }
  }

  Random random_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  int added_ = 0;
  int finished_ = 0;
  std::jthread thread_;
};

}  // namespace spillway
