#include "server/grpc/health_service.h"

#include <chrono>
#include <optional>
#include <thread>

#include "spillway/v1/inference.grpc.pb.h"

namespace spillway {

grpc::Status HealthService::Check(grpc::ServerContext* /*context*/, const Request* request,
                                  Response* response) {
  response->set_status(StatusOf(*request));
  if (response->status() != Response::SERVICE_UNKNOWN) return grpc::Status::OK;
  return {grpc::StatusCode::NOT_FOUND, "unknown service; ask for '' or 'spillway.v1.Inference'"};
}

grpc::Status HealthService::Watch(grpc::ServerContext* context, const Request* request,
                                  grpc::ServerWriter<Response>* writer) {
  constexpr int kMaxWatchers = 256;  // each holds a thread
  constexpr std::chrono::milliseconds kPollInterval(200);
  const bool admitted = ++watchers_ <= kMaxWatchers;
  std::optional<Response::ServingStatus> told;
  while (admitted && !context->IsCancelled()) {
    const bool last = ending_;
    Response response;
    response.set_status(StatusOf(*request));
    if (told != response.status() && !writer->Write(response)) break;
    if (last) break;
    told = response.status();
    std::this_thread::sleep_for(kPollInterval);
  }
  --watchers_;
  if (ending_) return {grpc::StatusCode::UNAVAILABLE, "the server is shutting down"};
  if (admitted) return grpc::Status::CANCELLED;
  return {grpc::StatusCode::RESOURCE_EXHAUSTED, "too many health watchers; call Check"};
}

HealthService::Response::ServingStatus HealthService::StatusOf(const Request& request) const {
  if (!request.service().empty() && request.service() != v1::Inference::service_full_name()) {
    return Response::SERVICE_UNKNOWN;
  }
  return service_.health().ok() ? Response::SERVING : Response::NOT_SERVING;
}

}  // namespace spillway
