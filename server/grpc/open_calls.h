#pragma once

#include <grpcpp/impl/service_type.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/ticker.h"
#include "server/grpc/call.h"
#include "server/grpc/method.h"

namespace spillway {

// Owns each call until it is done, and keeps the limits that calls share. It must outlive the
// server's shutdown.
class OpenCalls {
 public:
  OpenCalls(Service& service, std::chrono::milliseconds stall_timeout);

  [[nodiscard]] Service& service() const { return service_; }
  // Makes a service to register with gRPC, whose calls come here. The methods' paths give its name.
  std::unique_ptr<grpc::Service> Serve(std::vector<GrpcMethod> methods);
  // Ends each stream of requests once those that it has accepted are answered.
  void CloseStreams();

  // A call removes itself when it is done.
  void Remove(const Call& call);

 private:
  class MethodTable;

  Call* Open(const GrpcMethod& method, grpc::CallbackServerContext& context);
  std::vector<std::shared_ptr<Call>> Snapshot();

  Service& service_;
  std::mutex calls_mutex_;
  std::unordered_map<const Call*, std::shared_ptr<Call>> calls_;
  size_t probes_ = 0;
  bool streams_closed_ = false;
  Ticker ticker_;
};

}  // namespace spillway
