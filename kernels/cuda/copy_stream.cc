#include "kernels/cuda/copy_stream.h"

#include "kernels/cuda/errors.h"

namespace spillway::cuda {
namespace {

class TimedTransfer final : public Transfer {
 public:
  TimedTransfer(cudaStream_t stream, std::span<const TransferPiece> pieces,
                std::vector<cudaEvent_t>& spare_events)
      : spare_events_(spare_events) {
    started_ = RecordEvent(stream);
    for (const TransferPiece& piece : pieces) {
      KeepError(cudaMemcpyAsync(piece.target, piece.host_source, piece.bytes,
                                cudaMemcpyHostToDevice, stream));
    }
    finished_ = RecordEvent(stream);
  }
  ~TimedTransfer() override {
    if (started_ != nullptr) spare_events_.push_back(started_);
    if (finished_ != nullptr) spare_events_.push_back(finished_);
  }

  absl::Status Wait() override {
    if (!seconds_) KeepError(cudaEventSynchronize(finished_));
    return ToStatus(error_, "receive experts");
  }

  // A transfer that failed counts as done, and Wait says why.
  std::optional<double> seconds() override {
    if (seconds_) return seconds_;
    if (cudaEventQuery(finished_) == cudaErrorNotReady) return std::nullopt;
    float milliseconds = 0;
    KeepError(cudaEventElapsedTime(&milliseconds, started_, finished_));
    seconds_ = milliseconds / 1000.0;
    return seconds_;
  }

  cudaError_t Block(cudaStream_t stream) {
    KeepError(cudaStreamWaitEvent(stream, finished_));
    return error_;
  }

 private:
  void KeepError(cudaError_t error) {
    if (error_ == cudaSuccess) error_ = error;
  }

  cudaEvent_t RecordEvent(cudaStream_t stream) {
    cudaEvent_t event = nullptr;
    if (spare_events_.empty()) {
      KeepError(cudaEventCreate(&event));
    } else {
      event = spare_events_.back();
      spare_events_.pop_back();
    }
    KeepError(cudaEventRecord(event, stream));
    return event;
  }

  std::vector<cudaEvent_t>& spare_events_;
  std::optional<double> seconds_;
  cudaError_t error_ = cudaSuccess;
  cudaEvent_t started_ = nullptr;
  cudaEvent_t finished_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CopyStream>> CopyStream::Create() {
  cudaStream_t stream = nullptr;
  SPILLWAY_RETURN_IF_ERROR(
      ToStatus(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream"));
  return std::make_unique<CopyStream>(stream);
}

CopyStream::~CopyStream() {
  for (cudaEvent_t event : spare_events_) cudaEventDestroy(event);
  cudaStreamDestroy(stream_);
}

std::shared_ptr<Transfer> CopyStream::Start(std::span<const TransferPiece> pieces) {
  return std::make_shared<TimedTransfer>(stream_, pieces, spare_events_);
}

cudaError_t CopyStream::MakeStreamWait(cudaStream_t stream, Transfer& transfer) {
  return static_cast<TimedTransfer&>(transfer).Block(stream);
}

}  // namespace spillway::cuda
