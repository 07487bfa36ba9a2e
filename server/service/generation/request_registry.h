#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <unordered_set>
#include <utility>

#include "absl/functional/function_ref.h"
#include "server/batcher/batcher.h"
#include "server/service/generation/open_request.h"

namespace spillway {

absl::Status ShuttingDown();

// Holds the open requests and the batcher that serves them. One lock covers both, so nothing
// reaches the batcher after Stop. Any thread may use it.
class RequestRegistry {
 public:
  struct Snapshot {
    absl::Status status;
    bool started = false;
    BatcherStats stats;
  };

  // Whatever was written before this call is visible to a thread that then sees an OK status.
  void Start(Batcher& batcher);
  // Aborts every open request, lets go of the batcher, and waits until the requests have ended.
  void Stop(Workers& workers);

  // Says whether requests can be served.
  [[nodiscard]] absl::Status status() const {
    const std::scoped_lock lock(mutex_);
    return StatusLocked();
  }
  [[nodiscard]] Snapshot snapshot() const;
  // Runs `work` under the lock if requests can be served, and otherwise returns why not.
  absl::Status IfServing(absl::FunctionRef<absl::Status(Batcher&)> work);

  void Add(std::shared_ptr<OpenRequest> request) {
    const std::scoped_lock lock(mutex_);
    requests_.insert(std::move(request));
  }
  void Remove(const std::shared_ptr<OpenRequest>& request);
  // Waits for `interval`, then polls every request, or aborts it if the engine has failed. Returns
  // false at once after Stop. Only the watcher thread calls it.
  bool WaitAndPoll(std::chrono::milliseconds interval, const ServiceOptions& options);

 private:
  [[nodiscard]] absl::Status StatusLocked() const;
  [[nodiscard]] absl::Status EngineFailureLocked() const {
    return batcher_ != nullptr ? batcher_->engine_failure() : absl::OkStatus();
  }

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Batcher* batcher_ = nullptr;  // set from Start to Stop
  bool started_ = false;
  bool stopped_ = false;
  std::unordered_set<std::shared_ptr<OpenRequest>> requests_;
};

}  // namespace spillway
