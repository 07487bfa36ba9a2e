#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/service/listening_socket.h"
#include "server/service/service.h"

namespace spillway {

struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 8000;  // 0 takes any free port
  size_t max_connections = 8192;
  // The time allowed for a request's head, and the longest pause in a body or a reply.
  std::chrono::milliseconds idle_timeout = std::chrono::seconds(75);
  std::optional<TlsIdentity> tls;
  std::vector<std::string> cors_origins;  // whose pages may call; "*" stands for all
};

// Serves the HTTP API on a thread of its own.
class HttpServer {
 public:
  // Binds the port and answers from then on. The service must outlive the server.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(Service& service, HttpOptions options);
  ~HttpServer();

  [[nodiscard]] int port() const;
  [[nodiscard]] bool loopback_only() const;
  // Call this when the service drains. Later connections are served only probes. Earlier ones are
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
