#include "server/grpc/grpc_server.h"

#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <unistd.h>

#include <chrono>
#include <future>
#include <utility>

#include "server/grpc/health_service.h"
#include "server/grpc/inference_service.h"
#include "server/grpc/library_logs.h"
#include "server/service/listening_socket.h"
#include "server/service/log.h"
#include "server/service/request_limits.h"

namespace spillway {

struct GrpcServer::Parts {
  explicit Parts(Service& service) : inference(service), health(service) {}

  InferenceService inference;
  HealthService health;
  int port = 0;
  std::unique_ptr<grpc::Server> server;
  std::future<void> shutdown;
};

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(Service& service,
                                                              const GrpcOptions& options) {
  // gRPC tells why it cannot bind only in a long log line, so try the port first.
  SPILLWAY_ASSIGN_OR_RETURN(const ListeningSocket probe,
                            Listen(options.host, options.port, "--grpc-port"));
  close(probe.descriptor);
  const std::string address = probe.is_ipv6 ? fmt::format("[{}]:{}", probe.address, options.port)
                                            : fmt::format("{}:{}", probe.address, options.port);

  if (LogIsJson()) CaptureLibraryLogs();
  auto parts = std::make_unique<Parts>(service);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  // By default two servers would share a port, and each would get some of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // By default clients that ping through a long prefill would be cut off.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &parts->port);
  builder.RegisterService(&parts->inference);
  builder.RegisterService(&parts->health);
  parts->server = builder.BuildAndStart();
  if (!parts->server) {
    return absl::FailedPreconditionError(
        fmt::format("cannot serve gRPC on {}; change --grpc-port", address));
  }
  return std::unique_ptr<GrpcServer>(new GrpcServer(std::move(parts)));
}

GrpcServer::GrpcServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

GrpcServer::~GrpcServer() { Stop(); }

int GrpcServer::port() const { return parts_->port; }

void GrpcServer::StopAdmitting() {
  if (parts_->shutdown.valid()) return;
  parts_->health.EndWatches();
  // Shutdown blocks, and a deadline given to it could not be brought forward.
  parts_->shutdown = std::async(std::launch::async, [this] { parts_->server->Shutdown(); });
}

void GrpcServer::Stop() {
  StopAdmitting();
  while (parts_->shutdown.wait_for(std::chrono::milliseconds(500)) != std::future_status::ready) {
    grpc_server_cancel_all_calls(parts_->server->c_server());
  }
}

}  // namespace spillway
