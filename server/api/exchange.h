#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/status.h"
#include "server/service/admission/ticket.h"

namespace spillway {

struct HttpRequest {
  std::string method;
  std::string path;  // without the query
  std::string body;
  // Or why it was refused. Probes and preflights ask for none.
  absl::StatusOr<std::shared_ptr<Ticket>> ticket = absl::UnknownError("");
  // The headers that a browser asks about, if this is a preflight from an allowed origin.
  std::optional<std::string> preflight;
  bool late = false;  // its connection came after a drain had stopped admitting
};

struct HttpResponse {
  int status = 200;
  std::string body;
  const char* content_type = "application/json";
  std::string extra_headers;                      // whole lines
  absl::StatusCode code = absl::StatusCode::kOk;  // for the log
};

// Answers one request, with one Send or with a series of SendEvents. Both are safe on any thread,
// never wait, and do nothing once the client has gone.
class Responder {
 public:
  virtual ~Responder() = default;

  virtual void Send(HttpResponse response) = 0;
  // The first call starts a 200 response of server-sent events. `events` may be empty.
  virtual void SendEvents(std::string events, bool last) = 0;
};

// OpenAI's error object, under the HTTP status that matches the error unless one is given.
HttpResponse ErrorResponse(const absl::Status& error);
HttpResponse ErrorResponse(const absl::Status& error, int http_status);
// What those have under "error".
std::string ErrorObject(const absl::Status& error);

}  // namespace spillway
