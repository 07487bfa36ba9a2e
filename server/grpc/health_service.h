#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/ticker.h"
#include "server/grpc/method.h"

namespace spillway {

// grpc.health.v1.Health, for the whole server ("") and for each inference service. Unlike gRPC's
// built-in one, it asks the service each time, so it never disagrees with /health.
class HealthService {
 public:
  explicit HealthService(const Service& service);

  std::vector<GrpcMethod> Methods();
  // Sends each watcher the current status, and ends its call.
  void EndWatches();

 private:
  struct Watcher;

  absl::Status Watch(const std::shared_ptr<Exchange>& exchange);
  void NotifyWatchersLocked();

  const Service& service_;
  std::mutex mutex_;
  std::vector<std::pair<std::shared_ptr<Exchange>, std::shared_ptr<Watcher>>> watchers_;
  bool ending_ = false;
  Ticker ticker_;
};

}  // namespace spillway
