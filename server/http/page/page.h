#pragma once

#include <string_view>

#include "base/status.h"
#include "server/http/messages.h"
#include "server/service/service.h"

namespace spillway {

inline constexpr std::string_view kPageFilePrefix = "/page/";

// Answers GET / and the paths under kPageFilePrefix.
absl::StatusOr<HttpResponse> AnswerPage(const Service& service, const HttpRequest& request);

// Answers GET /status, which the page polls. It never waits for the engine.
absl::StatusOr<HttpResponse> AnswerStatus(const Service& service, const HttpRequest& request);

}  // namespace spillway
