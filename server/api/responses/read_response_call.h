#pragma once

#include <string_view>

#include "server/api/responses/response_format.h"
#include "server/service/request.h"

namespace spillway {

struct ResponseCall {
  GenerationRequest request;
  ResponseStyle style;
};

// Reads the body of a POST to /v1/responses.
absl::StatusOr<ResponseCall> ReadResponseCall(std::string_view body);

}  // namespace spillway
