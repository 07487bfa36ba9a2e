#pragma once

// Anthropic's Messages API.

#include <string>
#include <string_view>

#include "base/status.h"
#include "server/api/dialect.h"
#include "server/service/service.h"

namespace spillway {

extern const Dialect kAnthropicDialect;  // /v1/messages

// Answers /v1/messages/count_tokens, on the calling thread.
absl::StatusOr<std::string> CountMessageTokens(const Service& service, std::string_view body,
                                               Ticket& ticket);

}  // namespace spillway
