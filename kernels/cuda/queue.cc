#include "kernels/cuda/queue.h"

#include <utility>

#include "kernels/cuda/errors.h"

namespace spillway::cuda {
namespace {

class EventFence final : public Fence {
 public:
  EventFence(cudaStream_t stream, cudaError_t earlier_error) : error_(earlier_error) {
    if (error_ == cudaSuccess) error_ = cudaEventCreateWithFlags(&event_, cudaEventDisableTiming);
    if (error_ == cudaSuccess) error_ = cudaEventRecord(event_, stream);
  }
  ~EventFence() override {
    if (event_ != nullptr) cudaEventDestroy(event_);
  }

  absl::Status Wait() override {
    return ToStatus(error_ == cudaSuccess ? cudaEventSynchronize(event_) : error_, "run a step");
  }

 private:
  cudaError_t error_;
  cudaEvent_t event_ = nullptr;
};

class RecordedGraph final : public Graph {
 public:
  RecordedGraph(Queue& queue, cudaGraphExec_t graph) : queue_(queue), graph_(graph) {}
  ~RecordedGraph() override { cudaGraphExecDestroy(graph_); }

  void Launch() override {
    queue_.SelectCard();
    queue_.KeepError(cudaGraphLaunch(graph_, queue_.stream()));
  }

 private:
  Queue& queue_;
  cudaGraphExec_t graph_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Queue>> Queue::Create(int card) {
  cudaStream_t stream = nullptr;
  SPILLWAY_RETURN_IF_ERROR(
      ToStatus(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream"));
  return std::make_unique<Queue>(card, stream);
}

Queue::~Queue() { cudaStreamDestroy(stream_); }

void Queue::SelectCard() const {
  thread_local int selected = -1;
  if (std::exchange(selected, card_) != card_) cudaSetDevice(card_);
}

void Queue::KeepError(cudaError_t error) {
  if (first_error_ == cudaSuccess) first_error_ = error;
}

std::unique_ptr<Fence> Queue::InsertFence() {
  SelectCard();
  return std::make_unique<EventFence>(stream_, first_error_);
}

std::unique_ptr<Graph> Queue::Record(const std::function<void()>& queue_ops) {
  SelectCard();
  if (cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal) != cudaSuccess)
    return nullptr;
  // Failing to record loses no work: the caller runs the ops one by one instead.
  const cudaError_t earlier_error = std::exchange(first_error_, cudaSuccess);
  recording_ = true;
  queue_ops();
  recording_ = false;
  cudaGraph_t recorded = nullptr;
  cudaGraphExec_t graph = nullptr;
  KeepError(cudaStreamEndCapture(stream_, &recorded));
  if (first_error_ == cudaSuccess) KeepError(cudaGraphInstantiate(&graph, recorded, 0));
  if (recorded != nullptr) cudaGraphDestroy(recorded);
  if (std::exchange(first_error_, earlier_error) != cudaSuccess) return nullptr;
  return std::make_unique<RecordedGraph>(*this, graph);
}

}  // namespace spillway::cuda
