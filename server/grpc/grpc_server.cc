#include "server/grpc/grpc_server.h"

#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <future>
#include <utility>

#include "server/grpc/connection_acceptor.h"
#include "server/grpc/grpc_limits.h"
#include "server/grpc/health_service.h"
#include "server/grpc/kserve/service.h"
#include "server/grpc/library_logs.h"
#include "server/grpc/native/service.h"
#include "server/grpc/open_calls.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

using GrpcAcceptor = grpc::experimental::ExternalConnectionAcceptor;

std::shared_ptr<grpc::ServerCredentials> CredentialsOf(const std::optional<TlsIdentity>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({tls->private_key, tls->certificate_chain});
  return grpc::SslServerCredentials(options);
}

void SetTransportLimits(grpc::ServerBuilder& builder, size_t max_request_bytes) {
  const auto set_time = [&](const char* key, std::chrono::milliseconds time) {
    builder.AddChannelArgument(key, static_cast<int>(time.count()));
  };
  set_time(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kGrpcHandshakeTimeout);
  set_time(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kGrpcIdleTimeout);
  // Pings find clients that have vanished, and keep a connection's path open in a long prefill.
  set_time(GRPC_ARG_KEEPALIVE_TIME_MS, kGrpcPingInterval);
  set_time(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kGrpcPingTimeout);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // By default, gRPC disconnects clients that send frequent pings.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  // Clients wait in silence at this limit, so it leaves room for probes and for refusals.
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, static_cast<int>(2 * kMaxGrpcCalls));
  builder.AddChannelArgument(GRPC_ARG_MAX_METADATA_SIZE, kMaxGrpcMetadataBytes);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);  // see DecodeMessage
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  grpc::ResourceQuota quota;
  quota.Resize(std::max(max_request_bytes / 2, kMinGrpcBufferBytes));
  builder.SetResourceQuota(quota.SetMaxThreads(kMaxReflectionThreads));
}

}  // namespace

struct GrpcServer::Parts {
  Parts(Service& service, const GrpcOptions& options)
      : calls(service, options.stall_timeout),
        health(service),
        services{calls.Serve(NativeMethods(service)), calls.Serve(KserveMethods(service)),
                 calls.Serve(health.Methods())} {}

  OpenCalls calls;
  HealthService health;
  std::array<std::unique_ptr<grpc::Service>, 3> services;
  int port = 0;
  std::unique_ptr<grpc::Server> server;
  std::unique_ptr<GrpcAcceptor> acceptor;
  std::optional<ConnectionAcceptor> listener;
  std::future<void> shutdown;
};

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(Service& service,
                                                              const GrpcOptions& options) {
  SPILLWAY_ASSIGN_OR_RETURN(const ListeningSocket listener,
                            Listen(options.host, options.port, "--grpc-port"));
  CaptureLibraryLogs();
  auto parts = std::make_unique<Parts>(service, options);
  parts->port = listener.port;
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  SetTransportLimits(builder, service.options().max_request_bytes);
  parts->acceptor = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      CredentialsOf(options.tls));
  for (const auto& served : parts->services) builder.RegisterService(served.get());
  parts->server = builder.BuildAndStart();
  if (!parts->server) {
    close(listener.descriptor);
    return absl::InternalError("cannot start gRPC; set GRPC_VERBOSITY=error to see why");
  }
  const auto on_accept = [acceptor = parts->acceptor.get(), listener](int connection) {
    GrpcAcceptor::NewConnectionParameters parameters;
    parameters.listener_fd = listener.descriptor;
    parameters.fd = connection;
    acceptor->HandleNewConnection(&parameters);
  };
  parts->listener.emplace(listener.descriptor, kMaxGrpcConnections, on_accept);
  return std::unique_ptr<GrpcServer>(new GrpcServer(std::move(parts)));
}

GrpcServer::GrpcServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

GrpcServer::~GrpcServer() { Stop(); }

int GrpcServer::port() const { return parts_->port; }

void GrpcServer::StopAdmitting() {
  if (parts_->shutdown.valid()) return;
  parts_->listener.reset();
  parts_->health.EndWatches();
  parts_->calls.CloseStreams();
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
