#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <functional>

#include "server/service/service.h"
#include "spillway/v1/inference.pb.h"

namespace spillway {

// Checks the call's "authorization" metadata.
absl::Status AuthorizeCall(const Service& service, const grpc::CallbackServerContext& context);

// Each starts a generation and returns the call's reactor, which deletes itself when the call is
// done. `translate` runs later, on a worker thread.
using TranslateRequest = std::function<GenerationRequest()>;
grpc::ServerUnaryReactor* StartUnaryCall(Service& service, grpc::CallbackServerContext& context,
                                         TranslateRequest translate,
                                         v1::GenerateResponse& response);
grpc::ServerWriteReactor<v1::GenerateResponse>* StartStreamCall(
    Service& service, grpc::CallbackServerContext& context, TranslateRequest translate);

}  // namespace spillway
