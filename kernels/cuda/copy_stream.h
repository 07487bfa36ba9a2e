#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <span>

#include "kernels/api/device.h"

namespace spillway::cuda {

// Runs host-to-device copies on a stream of their own, so that they overlap with kernels.
class CopyStream {
 public:
  static absl::StatusOr<std::unique_ptr<CopyStream>> Create();
  explicit CopyStream(cudaStream_t stream) : stream_(stream) {}
  ~CopyStream();

  // The result must not outlive this object.
  std::shared_ptr<Transfer> Start(std::span<const TransferPiece> pieces);

  // `transfer` must come from Start. Its own error, if it has one, is returned too.
  static cudaError_t MakeStreamWait(cudaStream_t stream, Transfer& transfer);

 private:
  cudaStream_t stream_;
  // Making and destroying events for each transfer would cost as much as starting it.
  std::vector<cudaEvent_t> spare_events_;
};

}  // namespace spillway::cuda
