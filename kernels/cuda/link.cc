#include "kernels/cuda/link.h"

#include "kernels/cuda/errors.h"

namespace spillway::cuda {
namespace {

class TimedTransfer final : public Transfer {
 public:
  TimedTransfer(cudaStream_t stream, std::span<const TransferPiece> pieces) {
    Note(cudaEventCreate(&started_));
    Note(cudaEventRecord(started_, stream));
    for (const TransferPiece& piece : pieces) {
      Note(cudaMemcpyAsync(piece.target, piece.host_source, piece.bytes, cudaMemcpyHostToDevice,
                           stream));
    }
    Note(cudaEventCreate(&finished_));
    Note(cudaEventRecord(finished_, stream));
  }
  ~TimedTransfer() override {
    if (started_ != nullptr) cudaEventDestroy(started_);
    if (finished_ != nullptr) cudaEventDestroy(finished_);
  }

  absl::Status Wait() override {
    Note(cudaEventSynchronize(finished_));
    return ToStatus(error_, "receive experts");
  }

  // A transfer that failed counts as done, and Wait says why.
  std::optional<double> seconds() override {
    if (cudaEventQuery(finished_) == cudaErrorNotReady) return std::nullopt;
    float milliseconds = 0;
    Note(cudaEventElapsedTime(&milliseconds, started_, finished_));
    return milliseconds / 1000.0;
  }

  cudaError_t Block(cudaStream_t stream) {
    Note(cudaStreamWaitEvent(stream, finished_));
    return error_;
  }

 private:
  void Note(cudaError_t error) {
    if (error_ == cudaSuccess) error_ = error;
  }

  cudaError_t error_ = cudaSuccess;
  cudaEvent_t started_ = nullptr;
  cudaEvent_t finished_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Link>> Link::Create() {
  cudaStream_t stream = nullptr;
  SPILLWAY_RETURN_IF_ERROR(
      ToStatus(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream"));
  return std::make_unique<Link>(stream);
}

Link::~Link() { cudaStreamDestroy(stream_); }

std::shared_ptr<Transfer> Link::Start(std::span<const TransferPiece> pieces) {
  return std::make_shared<TimedTransfer>(stream_, pieces);
}

cudaError_t Link::MakeStreamWait(cudaStream_t stream, Transfer& transfer) {
  return static_cast<TimedTransfer&>(transfer).Block(stream);
}

}  // namespace spillway::cuda
