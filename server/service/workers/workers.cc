#include "server/service/workers/workers.h"

#include <utility>

#include "base/sizes.h"

namespace spillway {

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

void Workers::Post(Kind kind, TaskCost cost, WorkerPool::Task task) {
  PoolFor(kind, cost).Post(std::move(task));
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
