#pragma once

#include <atomic>

#include "grpc/health/v1/health.grpc.pb.h"
#include "server/service/service.h"

namespace spillway {

// grpc.health.v1.Health, for the whole server ("") and for spillway.v1.Inference. Unlike gRPC's
// built-in one, it asks the service each time, so it never disagrees with /health.
class HealthService final : public grpc::health::v1::Health::Service {
 public:
  using Request = grpc::health::v1::HealthCheckRequest;
  using Response = grpc::health::v1::HealthCheckResponse;

  explicit HealthService(const spillway::Service& service) : service_(service) {}

  grpc::Status Check(grpc::ServerContext* context, const Request* request,
                     Response* response) override;
  grpc::Status Watch(grpc::ServerContext* context, const Request* request,
                     grpc::ServerWriter<Response>* writer) override;

  // Ends each Watch, once it has told the status as it is now.
  void EndWatches() { ending_ = true; }

 private:
  [[nodiscard]] Response::ServingStatus StatusOf(const Request& request) const;

  const spillway::Service& service_;
  std::atomic<int> watchers_ = 0;
  std::atomic<bool> ending_ = false;
};

}  // namespace spillway
