#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/service/service.h"
#include "server/service/tls_identity.h"

namespace spillway {

struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 8000;  // 0 takes any free port
  size_t max_connections = 8192;
  // For a request's head to arrive, and for each advance in reading a body or writing a reply.
  std::chrono::milliseconds idle_timeout = std::chrono::seconds(75);
  std::optional<TlsIdentity> tls;
  std::vector<std::string> cors_origins;  // whose pages may call; "*" stands for all
};

// Serves the HTTP API on a thread of its own.
class HttpServer {
 public:
  // Binds the port and answers from then on. The service must outlive the server.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(Service& service,
                                                           const HttpOptions& options);
  ~HttpServer();

  [[nodiscard]] int port() const;
  [[nodiscard]] bool loopback_only() const;
  // For a service that is draining. Later connections get answers to probes only. Earlier ones are
  // closed once idle, and a request that comes before then is still served.
  void StopAdmitting();
  // Gives replies under way a second to finish, closes every connection and joins the thread.
  void Stop();

 private:
  class Loop;
  explicit HttpServer(std::unique_ptr<Loop> loop);

  std::unique_ptr<Loop> loop_;
};

}  // namespace spillway
