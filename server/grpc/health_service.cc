#include "server/grpc/health_service.h"

#include <atomic>
#include <chrono>
#include <optional>

#include "grpc/health/v1/health.pb.h"
#include "server/grpc/grpc_limits.h"

namespace spillway {
namespace {

using HealthRequest = grpc::health::v1::HealthCheckRequest;
using HealthResponse = grpc::health::v1::HealthCheckResponse;

constexpr std::chrono::milliseconds kHealthPollInterval(200);

bool NamesOurService(const HealthRequest& request) {
  const std::string& name = request.service();
  return name.empty() || name == "spillway.v1.Inference" ||
         name == "inference.GRPCInferenceService";
}

HealthResponse::ServingStatus ServingStatusOf(const Service& service) {
  return service.health().ok() ? HealthResponse::SERVING : HealthResponse::NOT_SERVING;
}

absl::Status WatchEnded() { return absl::UnavailableError("the server is shutting down"); }

}  // namespace

struct HealthService::Watcher final : Generation {
  void Next() override { wanted = true; }
  void Cancel() override { cancelled = true; }

  std::atomic<bool> wanted = false;
  std::atomic<bool> cancelled = false;
  bool known_service = false;
  std::optional<HealthResponse::ServingStatus> last_sent;
};

HealthService::HealthService(const Service& service)
    : service_(service), ticker_(kHealthPollInterval, [this] {
        const std::scoped_lock lock(mutex_);
        CatchExceptions([this] { NotifyWatchersLocked(); }).IgnoreError();
      }) {}

std::vector<GrpcMethod> HealthService::Methods() {
  const auto check = [this](const HealthRequest& request, HealthResponse& response) {
    if (!NamesOurService(request)) {
      return absl::NotFoundError("unknown service; ask for '' or 'spillway.v1.Inference'");
    }
    response.set_status(ServingStatusOf(service_));
    return absl::OkStatus();
  };
  const auto watch = [this](const std::shared_ptr<Exchange>& exchange) {
    if (const absl::Status refusal = Watch(exchange); !refusal.ok()) exchange->End(refusal);
  };
  return {ProbeMethod<HealthRequest, HealthResponse>("/grpc.health.v1.Health/Check", check),
          {"/grpc.health.v1.Health/Watch", GrpcMethod::Kind::kProbe, watch}};
}

void HealthService::EndWatches() {
  const std::scoped_lock lock(mutex_);
  ending_ = true;
  NotifyWatchersLocked();
}

absl::Status HealthService::Watch(const std::shared_ptr<Exchange>& exchange) {
  HealthRequest request;
  SPILLWAY_RETURN_IF_ERROR(exchange->Decode(request));
  const auto watcher = std::make_shared<Watcher>();
  watcher->known_service = NamesOurService(request);
  exchange->Attach(watcher);
  const std::scoped_lock lock(mutex_);
  if (watchers_.size() >= kMaxHealthWatchers) {
    return absl::ResourceExhaustedError(fmt::format(
        "the server has its limit of {} health watchers; call Check", kMaxHealthWatchers));
  }
  watchers_.emplace_back(exchange, watcher);
  NotifyWatchersLocked();
  return absl::OkStatus();
}

void HealthService::NotifyWatchersLocked() {
  std::erase_if(watchers_, [](const auto& entry) { return entry.second->cancelled.load(); });
  if (watchers_.empty()) return;
  const HealthResponse::ServingStatus now = ServingStatusOf(service_);
  for (const auto& [exchange, watcher] : watchers_) {
    HealthResponse response;
    response.set_status(watcher->known_service ? now : HealthResponse::SERVICE_UNKNOWN);
    if (watcher->last_sent != response.status() && (watcher->wanted.exchange(false) || ending_)) {
      watcher->last_sent = response.status();
      exchange->Send(response);
    }
    if (ending_) exchange->End(WatchEnded());
  }
  if (ending_) watchers_.clear();
}

}  // namespace spillway
