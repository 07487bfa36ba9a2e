#pragma once

#include <memory>

#include "server/http/http_options.h"
#include "server/service/service.h"

namespace spillway {

// Serves the HTTP API on a thread of its own.
class HttpServer {
 public:
  // Binds the port and answers from then on. The service must outlive the server.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(Service& service, HttpOptions options);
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
