#include "server/service/errors.h"

#include "server/api/json_text.h"
#include "server/api/openai/openai.h"

namespace spillway {
namespace {

const char* ErrorTypeOf(const absl::Status& error) {
  if (absl::IsUnauthenticated(error)) return "authentication_error";
  if (absl::IsPermissionDenied(error)) return "permission_error";
  if (absl::IsResourceExhausted(error)) return "rate_limit_error";
  const bool caused_by_client =
      absl::IsInvalidArgument(error) || absl::IsNotFound(error) || absl::IsDeadlineExceeded(error);
  return caused_by_client ? "invalid_request_error" : "server_error";
}

}  // namespace

std::string OpenAiErrorBody(const absl::Status& error) {
  return fmt::format(R"({{"error":{}}})", OpenAiErrorObject(error));
}

std::string OpenAiErrorObject(const absl::Status& error) {
  const auto write = [](const std::string& text) { return text.empty() ? "null" : Quote(text); };
  return fmt::format(R"({{"message":{},"type":"{}","param":{},"code":{}}})",
                     Quote(MessageOf(error)), ErrorTypeOf(error), write(ParamOf(error)),
                     write(ErrorCodeOf(error)));
}

}  // namespace spillway
