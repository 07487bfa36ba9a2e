#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "server/service/admission/ticket.h"

namespace spillway {

// Runs requests' tasks. Clients take turns, and each client alternates between its oldest task and
// its smallest. Idle threads sleep, so they leave the cores to the engine. An exception ends only
// its task. Any thread may use the pool.
class WorkerPool {
 public:
  struct Task {
    std::shared_ptr<const Ticket> ticket;
    std::function<void()> run;
    size_t size = 0;  // of its input, in bytes
  };

  struct Options {
    const char* name = "";  // shows in top and in debuggers
    int threads = 1;
    int threads_per_client = threads;
    int niceness = 0;  // added to the process's
  };

  explicit WorkerPool(const Options& options);
  ~WorkerPool();  // finishes the tasks first

  void Post(Task task);
  // Removes the waiting tasks whose tickets have ended.
  std::vector<Task> TakeCancelled();

 private:
  struct Client {
    std::deque<Task> waiting;
    int running = 0;
    bool smallest_next = false;
  };

  void Work();
  // Takes a task of the first queued client that may use another thread. Its ticket is null if
  // there is none.
  Task TakeNextLocked();

  const int threads_per_client_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::map<uint64_t, Client> clients_;  // those with a task waiting or running
  std::list<uint64_t> queue_;           // those with a task waiting
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace spillway
