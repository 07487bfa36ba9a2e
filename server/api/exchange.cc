#include "server/api/exchange.h"

#include "server/api/json_text.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

int HttpStatusOf(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
      return 400;
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kPermissionDenied:
      return 403;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kDeadlineExceeded:
      return 408;
    case absl::StatusCode::kResourceExhausted:
      return 429;
    case absl::StatusCode::kUnavailable:
      return 503;
    default:
      return 500;
  }
}

const char* ErrorTypeOf(int http_status) {
  if (http_status == 401) return "authentication_error";
  if (http_status == 403) return "permission_error";
  if (http_status == 429) return "rate_limit_error";
  return http_status < 500 ? "invalid_request_error" : "server_error";
}

std::string QuoteOrNull(const std::string& text) { return text.empty() ? "null" : Quote(text); }

std::string ErrorObjectFor(const absl::Status& error, int http_status) {
  return fmt::format(R"({{"message":{},"type":"{}","param":{},"code":{}}})",
                     Quote(MessageOf(error)), ErrorTypeOf(http_status), QuoteOrNull(ParamOf(error)),
                     QuoteOrNull(ErrorCodeOf(error)));
}

}  // namespace

std::string ErrorObject(const absl::Status& error) {
  return ErrorObjectFor(error, HttpStatusOf(error.code()));
}

HttpResponse ErrorResponse(const absl::Status& error) {
  return ErrorResponse(error, HttpStatusOf(error.code()));
}

HttpResponse ErrorResponse(const absl::Status& error, int http_status) {
  HttpResponse response{
      .status = http_status,
      .body = fmt::format(R"({{"error":{}}})", ErrorObjectFor(error, http_status)),
      .code = error.code()};
  if (http_status == 429 || http_status == 503) response.extra_headers = "Retry-After: 1\r\n";
  if (http_status == 401) response.extra_headers = "WWW-Authenticate: Bearer\r\n";
  return response;
}

}  // namespace spillway
