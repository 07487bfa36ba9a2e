#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "server/service/workers/worker_pool.h"

namespace spillway {

// How long a task keeps its thread: up to about a tenth of a second, a second, or longer.
enum class Effort : uint8_t { kLight, kMedium, kHeavy };

// For work whose time grows with the bytes that it reads or writes.
Effort EffortOfBytes(size_t bytes);
Effort EffortOfTime(std::chrono::nanoseconds time);
// The processor time after which a task belongs to the next effort.
std::chrono::nanoseconds TimeFor(Effort effort);

// The service's threads. A task cannot be paused, so only light ones run on the pools of their
// kind, and there nobody waits long. The others run apart, at a low priority.
class Workers {
 public:
  enum class Kind : uint8_t { kIntake, kCompile, kMask, kOutput };

  void Post(Kind kind, Effort effort, WorkerPool::Task task);
  // A task whose request has ended only cleans up, and should not wait behind long ones for that.
  void HurryUnwanted();

 private:
  WorkerPool& PoolFor(Kind kind, Effort effort);

  // Once every request has ended, no task posts another, so they can be destroyed in any order.
  WorkerPool output_{{.name = "output", .threads = 2}};
  // A client never has a slow pool's last thread.
  WorkerPool heavy_{{.name = "heavy", .threads = 4, .threads_for_a_client = 3, .niceness = 15}};
  WorkerPool medium_{{.name = "medium", .threads = 4, .threads_for_a_client = 3, .niceness = 10}};
  // Nearly always asleep, but a grammar that turns slow keeps two of them for that one token.
  WorkerPool masks_{{.name = "masks", .threads = 16, .threads_for_a_client = 14, .niceness = 5}};
  WorkerPool compiles_{
      {.name = "grammars", .threads = 4, .threads_for_a_client = 3, .niceness = 5}};
  WorkerPool intake_{{.name = "intake", .threads = 4}};
};

}  // namespace spillway
