#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>

#include "kernels/api/device.h"

namespace spillway::cuda {

// A card's stream, with its fences and graphs. It keeps the first error for the next fence.
class Queue {
 public:
  static absl::StatusOr<std::unique_ptr<Queue>> Create(int card);
  Queue(int card, cudaStream_t stream) : card_(card), stream_(stream) {}
  ~Queue();

  // Any thread may be the one that drives the queue, so each call selects the card first.
  void SelectCard() const;
  [[nodiscard]] cudaStream_t stream() const { return stream_; }
  [[nodiscard]] bool recording() const { return recording_; }

  void KeepError(cudaError_t error);
  std::unique_ptr<Fence> InsertFence();
  std::unique_ptr<Graph> Record(const std::function<void()>& queue_ops);

 private:
  int card_;
  cudaStream_t stream_;
  cudaError_t first_error_ = cudaSuccess;
  bool recording_ = false;
};

}  // namespace spillway::cuda
