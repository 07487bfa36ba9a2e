#include "server/http/request_admission.h"

#include "server/http/routes.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

// Up to here a body is read even without a ticket, so that the connection outlives its refusal.
constexpr size_t kMaxUnauthorizedBytes = 64 << 10;

// Any web page can have a browser send a POST. It cannot know a key, so that is guard enough.
absl::Status CheckOrigin(const RequestParser& request, const HttpPort& port,
                         const OwnAddress& own) {
  const std::string origin = request.Header("Origin");
  if (origin.empty() || port.service.options().api_keys ||
      AllowsOrigin(port.options.cors_origins, origin) ||
      IsOwnOrigin(origin, request.Header("Host"), own)) {
    return absl::OkStatus();
  }
  return WithErrorCode(
      absl::PermissionDeniedError(fmt::format(
          "pages from {} may not use this server; name them in --cors-origin, or set --api-key",
          Printable(origin))),
      "origin_not_allowed");
}

}  // namespace

TicketOrRefusal AdmitHead(const RequestParser& request, const HttpPort& port,
                          const std::string& address, const OwnAddress& own) {
  if (request.is_options() || IsProbePath(request.path())) {
    return InvalidArgument("this request takes no body; leave it out");
  }
  SPILLWAY_RETURN_IF_ERROR(CheckOrigin(request, port, own));
  return port.service.Admit(request.Header("Authorization"), address);
}

absl::Status AdmitArriving(const RequestParser& request, const HttpPort& port, bool surplus,
                           const TicketOrRefusal& ticket) {
  if (surplus && !IsProbePath(request.path())) {
    return absl::UnavailableError(fmt::format(
        "the limit of {} connections is reached; try again shortly", port.options.max_connections));
  }
  // Only bytes that have come count, whatever Content-Length promises.
  const size_t bytes = request.body_bytes();
  if (ticket.ok()) return (*ticket)->Hold(Ticket::Use::kBody, bytes);
  return bytes > kMaxUnauthorizedBytes ? ticket.status() : absl::OkStatus();
}

}  // namespace spillway
