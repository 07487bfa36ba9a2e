#pragma once

#include <chrono>

#include "server/batcher/batcher.h"
#include "server/grpc/grpc_server.h"
#include "server/http/http_server.h"
#include "server/service/service.h"

namespace spillway {

// Both count from SIGTERM.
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
  GrpcServer& grpc;
  Batcher& batcher;
};

// Returns when it is time to stop: after SIGTERM and the drain, at SIGINT, or a little after the
// engine has failed. The result is that failure, which has been logged.
absl::Status ServeUntilStopped(const RunningServer& server, const DrainOptions& drain);

}  // namespace spillway
