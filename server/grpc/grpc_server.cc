#include "server/grpc/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <unistd.h>

#include <chrono>
#include <utility>

#include "server/grpc/health_service.h"
#include "server/grpc/inference_service.h"
#include "server/service/listening_socket.h"
#include "server/service/request_limits.h"

namespace spillway {

struct GrpcServer::Parts {
  explicit Parts(Service& service) : inference(service), health(service) {}

  InferenceService inference;
  HealthService health;
  int port = 0;
  std::unique_ptr<grpc::Server> server;
};

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(Service& service,
                                                              const GrpcOptions& options) {
  // gRPC tells why it cannot bind only in a long log line, so try the port first.
  SPILLWAY_ASSIGN_OR_RETURN(const ListeningSocket probe,
                            Listen(options.host, options.port, "--grpc-port"));
  close(probe.descriptor);
  const std::string address = probe.is_ipv6 ? fmt::format("[{}]:{}", probe.address, options.port)
                                            : fmt::format("{}:{}", probe.address, options.port);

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

void GrpcServer::Stop() {
  parts_->server->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
}

}  // namespace spillway
