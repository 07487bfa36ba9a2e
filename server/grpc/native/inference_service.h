#pragma once

#include <vector>

#include "server/grpc/method.h"

namespace spillway {

// spillway.v1.Inference.
std::vector<GrpcMethod> InferenceMethods(const Service& service);

}  // namespace spillway
