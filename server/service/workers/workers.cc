#include "server/service/workers/workers.h"

#include <utility>

#include "base/sizes.h"

namespace spillway {

Effort EffortOfBytes(size_t bytes) {
  if (bytes <= 128 * kKiB) return Effort::kLight;
  return bytes <= 2 * kMiB ? Effort::kMedium : Effort::kHeavy;
}

Effort EffortOfTime(std::chrono::nanoseconds time) {
  if (time <= TimeFor(Effort::kLight)) return Effort::kLight;
  return time <= TimeFor(Effort::kMedium) ? Effort::kMedium : Effort::kHeavy;
}

std::chrono::nanoseconds TimeFor(Effort effort) {
  if (effort == Effort::kLight) return std::chrono::milliseconds(100);
  if (effort == Effort::kMedium) return std::chrono::seconds(1);
  return std::chrono::nanoseconds::max();
}

void Workers::Post(Kind kind, Effort effort, WorkerPool::Task task) {
  PoolFor(kind, effort).Post(std::move(task));
}

void Workers::HurryUnwanted() {
  for (WorkerPool* pool : {&compiles_, &medium_, &heavy_}) {
    for (WorkerPool::Task& task : pool->TakeUnwanted()) intake_.Post(std::move(task));
  }
}

WorkerPool& Workers::PoolFor(Kind kind, Effort effort) {
  if (effort != Effort::kLight) return effort == Effort::kMedium ? medium_ : heavy_;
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
