#include "server/service/generation/request_registry.h"

namespace spillway {

absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

void RequestRegistry::Start(Batcher& batcher) {
  const std::scoped_lock lock(mutex_);
  started_ = true;
  if (!stopped_) batcher_ = &batcher;
}

void RequestRegistry::Stop(Workers& workers) {
  std::unique_lock lock(mutex_);
  absl::Status cause = EngineFailureLocked();
  cause.Update(ShuttingDown());
  stopped_ = true;
  batcher_ = nullptr;
  for (const auto& request : requests_) request->Abort(cause);
  workers.ExpediteCancelled();
  changed_.notify_all();
  changed_.wait(lock, [this] { return requests_.empty(); });
}

RequestRegistry::Snapshot RequestRegistry::snapshot() const {
  const std::scoped_lock lock(mutex_);
  return {StatusLocked(), started_, batcher_ != nullptr ? batcher_->stats() : BatcherStats{}};
}

absl::Status RequestRegistry::IfServing(absl::FunctionRef<absl::Status(Batcher&)> work) {
  const std::scoped_lock lock(mutex_);
  SPILLWAY_RETURN_IF_ERROR(StatusLocked());
  return work(*batcher_);
}

void RequestRegistry::Remove(const std::shared_ptr<OpenRequest>& request) {
  const std::scoped_lock lock(mutex_);
  requests_.erase(request);
  if (stopped_) changed_.notify_all();
}

bool RequestRegistry::WaitAndPoll(std::chrono::milliseconds interval,
                                  const ServiceOptions& options) {
  std::unique_lock lock(mutex_);
  if (changed_.wait_for(lock, interval, [this] { return stopped_; })) return false;
  const absl::Status failure = EngineFailureLocked();
  for (const auto& request : requests_) {
    failure.ok() ? request->Poll(options) : request->Abort(failure);
  }
  return true;
}

absl::Status RequestRegistry::StatusLocked() const {
  if (batcher_ != nullptr) return batcher_->health();
  return stopped_ ? ShuttingDown()
                  : absl::UnavailableError("the model is still loading; try again shortly");
}

}  // namespace spillway
