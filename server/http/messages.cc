#include "server/http/messages.h"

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

}  // namespace

HttpResponse ErrorResponse(const Dialect& dialect, const HttpError& error) {
  const int http_status = error.http_status.value_or(HttpStatusOf(error.status.code()));
  HttpResponse response{.status = http_status,
                        .body = dialect.write_error(error.status),
                        .code = error.status.code()};
  if (http_status == 429 || http_status == 503) response.extra_headers = "Retry-After: 1\r\n";
  if (http_status == 401) response.extra_headers = "WWW-Authenticate: Bearer\r\n";
  return response;
}

}  // namespace spillway
