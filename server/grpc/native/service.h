#pragma once

#include <vector>

#include "server/grpc/method.h"

namespace spillway {

// The methods of spillway.v1.Inference.
std::vector<GrpcMethod> NativeMethods(const Service& service);

}  // namespace spillway
