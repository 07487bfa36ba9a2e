#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <functional>

#include "server/service/service.h"
#include "spillway/v1/inference.pb.h"

namespace spillway {

// Each starts a generation and returns the call's reactor, which deletes itself when the call is
// done. `translate` runs later, on a worker thread.
using TranslateRequest = std::function<GenerationRequest()>;
grpc::ServerUnaryReactor* StartUnaryCall(Service& service, grpc::CallbackServerContext& context,
                                         const char* method, TranslateRequest translate,
                                         v1::GenerateResponse& response);
grpc::ServerWriteReactor<v1::GenerateResponse>* StartStreamCall(
    Service& service, grpc::CallbackServerContext& context, const char* method,
    TranslateRequest translate);

// The same for a call that is finished with what `answer` returns on a worker thread.
grpc::ServerUnaryReactor* StartOffloadedCall(Service& service, grpc::CallbackServerContext& context,
                                             const char* method,
                                             std::function<absl::Status()> answer);

}  // namespace spillway
