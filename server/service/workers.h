#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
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

// How long a task keeps its thread: up to about a tenth of a second, a second, or longer.
enum class TaskCost : uint8_t { kLight, kMedium, kHeavy };

// Classifies work whose time grows with the bytes that it reads or writes.
TaskCost CostOfBytes(size_t bytes);
TaskCost CostOfTime(std::chrono::nanoseconds time);
// Returns the CPU time after which a task belongs to the next cost class.
std::chrono::nanoseconds TimeLimitOf(TaskCost cost);

// The service's thread pools. A task cannot be paused, so only light tasks run in the pool of their
// kind, which keeps the waits there short. Longer tasks run in two separate pools at a low
// priority. Any thread may use it.
class Workers {
 public:
  enum class Kind : uint8_t { kIntake, kCompile, kMask, kOutput };

  void Post(Kind kind, TaskCost cost, WorkerPool::Task task) {
    PoolFor(kind, cost).Post(std::move(task));
  }
  // Moves the tasks of ended requests to the intake pool. They only clean up, so they should not
  // wait behind long tasks.
  void ExpediteCancelled();

 private:
  WorkerPool& PoolFor(Kind kind, TaskCost cost);

  // Once every request has ended, no task posts another, so the pools can be destroyed in any
  // order.
  WorkerPool output_{{.name = "output", .threads = 2}};
  // One client can never take a slow pool's last thread.
  WorkerPool heavy_{{.name = "heavy", .threads = 4, .threads_per_client = 3, .niceness = 15}};
  WorkerPool medium_{{.name = "medium", .threads = 4, .threads_per_client = 3, .niceness = 10}};
  // These threads are nearly always asleep, but a slow grammar can occupy two of them for one
  // token.
  WorkerPool masks_{{.name = "masks", .threads = 16, .threads_per_client = 14, .niceness = 5}};
  WorkerPool compiles_{{.name = "grammars", .threads = 4, .threads_per_client = 3, .niceness = 5}};
  WorkerPool intake_{{.name = "intake", .threads = 4}};
};

}  // namespace spillway
