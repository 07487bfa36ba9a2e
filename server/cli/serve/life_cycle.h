#pragma once

#include <chrono>
#include <functional>

#include "base/ticker.h"
#include "server/batcher/batcher.h"
#include "server/grpc/grpc_server.h"
#include "server/http/http_server.h"
#include "server/service/service.h"

namespace spillway {

// Both times are measured from SIGTERM.
struct DrainOptions {
  // New connections are served for this long, while load balancers notice.
  std::chrono::milliseconds delay = std::chrono::seconds(3);
  // Requests that are still open after this long fail.
  std::chrono::milliseconds timeout = std::chrono::seconds(30);
};

// A server that is ready.
struct RunningServer {
  Service& service;
  HttpServer& http;
  GrpcServer* grpc;  // null with --no-grpc
  Batcher& batcher;
};

// Returns when it is time to stop: after SIGTERM and the drain, at SIGINT, or a little after the
// engine has failed. The result is that failure, which has been logged.
absl::Status ServeUntilStopped(const RunningServer& server, const DrainOptions& drain);

// Keeps work that cannot be interrupted, such as a step or a read, from delaying an exit. Once
// `leaving` returns true, the guard must be destroyed within 8 seconds, or within one after a
// second stop signal. Otherwise it ends the process with `exit_status`.
class ExitGuard {
 public:
  ExitGuard(std::function<bool()> leaving, int exit_status);

 private:
  Ticker ticker_;
};

}  // namespace spillway
