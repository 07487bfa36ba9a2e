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
    kManyRequests,
  };

  const char* path;  // "/package.Service/Method"
  Kind kind;
  // Runs on a thread of gRPC's for each request, and must not block.
  std::function<void(const std::shared_ptr<Exchange>&)> answer;
};

// Fills in the one response to a request, or fails.
template <typename Request, typename Response>
using Responder = std::function<absl::Status(const Request&, Response&)>;

template <typename Request, typename Response>
void RespondOnce(Exchange& exchange, const Responder<Request, Response>& respond) {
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

// Its small request is answered on the spot, however busy the workers are.
template <typename Request, typename Response>
GrpcMethod ProbeMethod(const char* path, Responder<Request, Response> respond) {
  return {path, GrpcMethod::Kind::kProbe,
          [respond = std::move(respond)](const std::shared_ptr<Exchange>& exchange) {
            RespondOnce(*exchange, respond);
          }};
}

// For a method whose work grows with its request, and so draws on the request's ticket.
template <typename Request, typename Response>
GrpcMethod MeteredMethod(const char* path,
                         std::function<absl::Status(const Request&, Ticket&, Response&)> respond) {
  return {path, GrpcMethod::Kind::kOneRequest,
          [respond = std::move(respond)](const std::shared_ptr<Exchange>& exchange) {
            exchange->service().Offload(exchange->ticket(), [exchange, respond] {
              RespondOnce<Request, Response>(
                  *exchange, [&](const Request& request, Response& response) {
                    return respond(request, *exchange->ticket(), response);
                  });
            });
          }};
}

template <typename Request, typename Response>
GrpcMethod OffloadedMethod(const char* path, Responder<Request, Response> respond) {
  return MeteredMethod<Request, Response>(
      path,
      [respond = std::move(respond)](const Request& request, Ticket& /*ticket*/,
                                     Response& response) { return respond(request, response); });
}

}  // namespace spillway
