#pragma once

#include <string_view>

#include "base/status.h"
#include "server/api/openai/completion_format.h"
#include "server/service/request.h"

// From JSON bodies to the service's requests. Types are checked here, and values by the service.

namespace spillway {

struct CompletionCall {
  GenerationRequest request;
  CompletionStyle style;
};

absl::StatusOr<CompletionCall> ReadCompletionCall(std::string_view body, bool chat);
absl::StatusOr<TokenizeRequest> ReadTokenizeRequest(std::string_view body);
absl::StatusOr<DetokenizeRequest> ReadDetokenizeRequest(std::string_view body);

}  // namespace spillway
