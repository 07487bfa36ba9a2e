#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "server/grpc/exchange.h"
#include "server/grpc/method.h"

namespace spillway {

// The methods of inference.GRPCInferenceService, as Triton serves it with its vLLM backend.
std::vector<GrpcMethod> KserveMethods(const Service& service);

absl::StatusOr<const ServedModel*> FindKserveModel(const Service& service, std::string_view name,
                                                   std::string_view version);

// These answer the request of a ModelInfer call, and one request of a ModelStreamInfer call.
void AnswerKserveCall(const std::shared_ptr<Exchange>& exchange);
void AnswerInKserveStream(const std::shared_ptr<Exchange>& exchange);

}  // namespace spillway
