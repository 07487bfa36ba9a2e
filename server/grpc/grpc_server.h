#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "server/service/listening_socket.h"
#include "server/service/service.h"

namespace spillway {

struct GrpcOptions {
  std::string host = "127.0.0.1";
  int port = 8001;  // 0 takes any free port
  std::optional<TlsIdentity> tls;
  // The time allowed for a request's message to arrive, and for the client to read each response.
  std::chrono::milliseconds stall_timeout = std::chrono::seconds(60);
};

// Serves spillway.v1.Inference, KServe's service, health and reflection on gRPC's own threads.
class GrpcServer {
 public:
  // Binds the port and answers from then on. The service must outlive the server.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(Service& service,
                                                           const GrpcOptions& options);
  ~GrpcServer();

  [[nodiscard]] int port() const;
  // Closes the port and sends GOAWAY on every connection. Calls under way go on.
  void StopAdmitting();
  // Gives calls under way half a second to finish, then cancels them and waits.
  void Stop();

 private:
  struct Parts;
  explicit GrpcServer(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace spillway
