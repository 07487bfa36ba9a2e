#pragma once

#include <initializer_list>
#include <vector>

#include "kernels/api/device.h"
#include "kernels/api/solver.h"

namespace spillway {

// A request for device memory, whose address is to be stored in a pointer or a plane.
class SolverAllocation {
 public:
  template <typename T>
  SolverAllocation(T*& pointer, size_t count)
      : bytes_(count * sizeof(T)),
        target_(static_cast<void*>(&pointer)),
        assign_([](void* target, void* memory) {
          *static_cast<T**>(target) = static_cast<T*>(memory);
        }) {}
  SolverAllocation(Plane& plane, size_t rows, int stride)
      : SolverAllocation(plane.data, rows * stride) {
    plane.stride = stride;
  }

  [[nodiscard]] size_t bytes() const { return bytes_; }
  void Assign(void* memory) const { assign_(target_, memory); }

 private:
  size_t bytes_;
  void* target_;
  void (*assign_)(void* target, void* memory);
};

// Serves all requests from one allocation, since each allocation stalls a GPU. An empty request
// gets null. Also fails if the device has no solver.
absl::StatusOr<Buffer> AllocateForSolver(Device& device,
                                         std::initializer_list<SolverAllocation> allocations);

// Queues the copy, so `values` must live until the next wait.
template <typename T>
void QueueUpload(Device& device, T* target, const std::vector<T>& values) {
  if (!values.empty()) device.CopyIn(target, values.data(), values.size() * sizeof(T));
}

// Waits for the queue.
absl::StatusOr<std::vector<float>> DownloadFloats(Device& device, const float* source,
                                                  size_t count);

}  // namespace spillway
