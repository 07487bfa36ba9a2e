#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/status.h"
#include "server/api/dialect.h"
#include "server/service/admission/ticket.h"

namespace spillway {

struct HttpRequest {
  std::string method;
  std::string path;  // without the query
  std::string body;
  // An error here says why the request was not admitted. Probes and preflights need no ticket.
  absl::StatusOr<std::shared_ptr<Ticket>> ticket = absl::UnknownError("");
  // The headers that a browser asks about, if this is a preflight from an allowed origin.
  std::optional<std::string> preflight;
  bool during_drain = false;  // its connection opened after the server stopped admitting
};

struct HttpResponse {
  int status = 200;
  std::string body;
  const char* content_type = "application/json";
  std::string extra_headers;                      // whole lines
  absl::StatusCode code = absl::StatusCode::kOk;  // for the log
};

// Takes the response to one request, as one Send or as a series of SendEvents. Both are
// thread-safe, never block, and do nothing once the client has gone.
class ResponseSink {
 public:
  virtual ~ResponseSink() = default;

  virtual void Send(HttpResponse response) = 0;
  // The first call starts a 200 response of server-sent events. `events` may be empty.
  virtual void SendEvents(std::string events, bool last) = 0;
};

// An error, and its HTTP status if that is not the usual one for the error's code.
struct HttpError {
  absl::Status status;
  std::optional<int> http_status;
};

HttpResponse ErrorResponse(const Dialect& dialect, const HttpError& error);

}  // namespace spillway
