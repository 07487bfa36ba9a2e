#pragma once

#include <vector>

#include "server/grpc/method.h"

namespace spillway {

// The methods of inference.GRPCInferenceService, as Triton serves it with its vLLM backend.
std::vector<GrpcMethod> KserveMethods(const Service& service);

}  // namespace spillway
