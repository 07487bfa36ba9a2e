#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace spillway {

// Starts tasks in the order they were posted. Its threads sleep when idle, so they leave the cores
// to the engine. An exception ends only its task. Post is safe on any thread.
class WorkerPool {
 public:
  // The name shows in top and in debuggers. `niceness` is added to the process's.
  WorkerPool(const char* name, int threads, int niceness = 0);
  ~WorkerPool();  // finishes the tasks first

  void Post(std::function<void()> task);

 private:
  std::function<void()> Take();  // empty when it is time to stop

  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> tasks_;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace spillway
