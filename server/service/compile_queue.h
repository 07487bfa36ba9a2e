#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <stop_token>

#include "kernels/api/status.h"
#include "server/service/worker_pool.h"

namespace spillway {

// Requests that wait for a grammar to be compiled. Add is safe on any thread.
class CompileQueue {
 public:
  static constexpr int kThreads = 4;

  struct Job {
    std::function<void()> run;
    std::stop_token abandoned;  // it then gives up its place, and is never run
    size_t bytes = 0;           // about what `run` holds
  };

  explicit CompileQueue(size_t max_waiting);

  // ResourceExhausted if too many jobs or bytes wait.
  absl::Status Add(Job job);

 private:
  void RunNext();

  const size_t max_waiting_;
  std::mutex mutex_;
  std::deque<Job> waiting_;
  size_t turns_ = 0;  // posted to the pool and not yet begun
  WorkerPool pool_;
};

}  // namespace spillway
