#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "server/grpc/exchange.h"
#include "server/service/catch_exceptions.h"

namespace spillway {

struct GrpcMethod {
  enum class Kind : uint8_t {
    kProbe,  // needs no key, is not logged, and does not hold up a drain
    kOneRequest,
    kRequestStream,
  };

  const char* path;  // "/package.Service/Method"
  Kind kind;
  // Runs on a thread of gRPC's for each request, and must not block.
  std::function<void(const std::shared_ptr<Exchange>&)> answer;
};

// Fills in the one response to a request, or fails.
template <typename Request, typename Response>
using UnaryHandler = std::function<absl::Status(const Request&, Response&)>;

template <typename Request, typename Response>
void HandleUnary(Exchange& exchange, const UnaryHandler<Request, Response>& respond) {
  exchange.End(CatchExceptions([&] {
    Request request;
    Response response;
    SPILLWAY_RETURN_IF_ERROR(exchange.ticket()->status());
    SPILLWAY_RETURN_IF_ERROR(exchange.Decode(request));
    SPILLWAY_RETURN_IF_ERROR(respond(request, response));
    exchange.SendLast(response);
    return absl::OkStatus();
  }));
}

// A probe's request is small, so it is answered on gRPC's thread, however busy the workers are.
template <typename Request, typename Response>
GrpcMethod ProbeMethod(const char* path, UnaryHandler<Request, Response> respond) {
  return {path, GrpcMethod::Kind::kProbe,
          [respond = std::move(respond)](const std::shared_ptr<Exchange>& exchange) {
            HandleUnary(*exchange, respond);
          }};
}

// Runs on a worker, and gets the ticket so that it can charge for work that grows with the request.
template <typename Request, typename Response>
GrpcMethod MeteredMethod(const char* path,
                         std::function<absl::Status(const Request&, Ticket&, Response&)> respond) {
  return {path, GrpcMethod::Kind::kOneRequest,
          [respond = std::move(respond)](const std::shared_ptr<Exchange>& exchange) {
            exchange->service().Offload(exchange->ticket(), [exchange, respond] {
              HandleUnary<Request, Response>(
                  *exchange, [&](const Request& request, Response& response) {
                    return respond(request, *exchange->ticket(), response);
                  });
            });
          }};
}

template <typename Request, typename Response>
GrpcMethod OffloadedMethod(const char* path, UnaryHandler<Request, Response> respond) {
  return MeteredMethod<Request, Response>(
      path,
      [respond = std::move(respond)](const Request& request, Ticket& /*ticket*/,
                                     Response& response) { return respond(request, response); });
}

}  // namespace spillway
