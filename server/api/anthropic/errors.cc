#include "server/api/anthropic/errors.h"

#include <optional>

#include "server/api/json_text.h"
#include "server/api/openai/read_tools.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

const char* AnthropicErrorType(const absl::Status& error) {
  switch (error.code()) {
    case absl::StatusCode::kInvalidArgument:
      return ErrorCodeOf(error) == "request_too_large" ? "request_too_large"
                                                       : "invalid_request_error";
    case absl::StatusCode::kUnauthenticated:
      return "authentication_error";
    case absl::StatusCode::kPermissionDenied:
      return "permission_error";
    case absl::StatusCode::kNotFound:
      return "not_found_error";
    case absl::StatusCode::kDeadlineExceeded:
      return "timeout_error";
    case absl::StatusCode::kResourceExhausted:
      return "rate_limit_error";
    case absl::StatusCode::kUnavailable:
      return "overloaded_error";
    default:
      return "api_error";
  }
}

// Agents look for these words to start compacting their history, and read the excess from the two
// numbers.
std::string AnthropicErrorText(const absl::Status& error) {
  const std::optional<PromptOverflow> overflow = PromptOverflowOf(error);
  if (!overflow) return MessageOf(error);
  return fmt::format("prompt is too long: {} tokens > {} maximum; shorten it", overflow->tokens,
                     overflow->max_context);
}

}  // namespace

std::string AnthropicErrorBody(const absl::Status& error) {
  // The SDKs' tool runner asks the server to store its thread. On this code, it sends whole
  // conversations instead.
  const char* details =
      ParamOf(error) == "thread" ? R"(,"details":{"error_code":"thread_unsupported_request"})" : "";
  return fmt::format(R"({{"type":"error","error":{{"type":"{}","message":{}{}}}}})",
                     AnthropicErrorType(error), Quote(AnthropicErrorText(error)), details);
}

absl::Status WithAnthropicField(const absl::Status& error,
                                const std::vector<std::string>& tool_paths) {
  const FieldPath path = FieldPathOf(error);
  if (path.field == "tools" && path.index && *path.index < tool_paths.size()) {
    const std::string member = FlatToolMember(path);
    return RenameField(
        error, tool_paths[*path.index] + (member == ".parameters" ? ".input_schema" : member));
  }
  if (path.field == "stop") return RenameField(error, "stop_sequences");
  if (path.field == "continue_final_message") {
    return RenameField(error, "a final assistant message");
  }
  // Tool results become messages of their own, so the service numbers messages differently.
  return path.field == "messages" ? RenameField(error, "messages") : error;
}

}  // namespace spillway
