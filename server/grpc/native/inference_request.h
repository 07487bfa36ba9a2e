#pragma once

#include "base/status.h"
#include "server/service/request.h"
#include "spillway/v1/inference.pb.h"

// From the requests of spillway.v1 to the service's own.

namespace spillway {

absl::StatusOr<GenerationRequest> FromProto(const v1::GenerateRequest& proto);
absl::StatusOr<GenerationRequest> FromProto(const v1::ChatRequest& proto);
absl::StatusOr<TokenizeRequest> FromProto(const v1::TokenizeRequest& proto);
DetokenizeRequest FromProto(const v1::DetokenizeRequest& proto);

}  // namespace spillway
