#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "server/service/workers/worker_pool.h"

namespace spillway {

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

  void Post(Kind kind, TaskCost cost, WorkerPool::Task task);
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
