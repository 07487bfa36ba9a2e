#include "server/http/connection/admission.h"

#include "server/http/routes.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

// A body up to this size is read even without a ticket, so that a refusal keeps the connection
// open.
constexpr size_t kMaxUnauthorizedBytes = 64 << 10;

// Any web page can make a browser send a POST. A page cannot know the API key, so a server that has
// one needs no check.
absl::Status CheckOrigin(const RequestParser& request, const HttpPort& port,
                         const OwnAddress& own) {
  const std::string origin = request.Header("Origin");
  if (origin.empty() || port.service.options().api_keys ||
      AllowsOrigin(port.options.cors_origins, origin) ||
      IsOwnOrigin(origin, request.Header("Host"), own) ||
      IsForwardedOrigin(origin, request.Header("Host"), request.Header("Sec-Fetch-Site"))) {
    return absl::OkStatus();
  }
  return WithErrorCode(
      absl::PermissionDeniedError(fmt::format(
          "pages from {} may not use this server; name them in --cors-origin, or set --api-key",
          Printable(origin))),
      "origin_not_allowed");
}

// Anthropic's clients send the key as x-api-key. One that finds both kinds of key in its
// environment sends both headers, and either may be the one meant for this server.
std::string CredentialsOf(const RequestParser& request, const Service& service) {
  std::string authorization = request.Header("Authorization");
  const std::string key = request.Header("X-Api-Key");
  return key.empty() || service.Authorize(authorization).ok() ? authorization : "Bearer " + key;
}

}  // namespace

TicketOrError AdmitHead(const RequestParser& request, const HttpPort& port,
                        const std::string& address, const OwnAddress& own) {
  if (request.is_options() || IsProbePath(request.path())) {
    return InvalidArgument("this request takes no body; leave it out");
  }
  SPILLWAY_RETURN_IF_ERROR(CheckOrigin(request, port, own));
  return port.service.Admit(CredentialsOf(request, port.service), address);
}

absl::Status AdmitBody(const RequestParser& request, const HttpPort& port, bool over_limit,
                       const TicketOrError& ticket) {
  if (over_limit && !IsProbePath(request.path())) {
    return absl::UnavailableError(fmt::format(
        "the limit of {} connections is reached; try again shortly", port.options.max_connections));
  }
  // Only bytes that have come count, whatever Content-Length promises.
  const size_t bytes = request.body_bytes();
  if (ticket.ok()) return (*ticket)->Hold(Ticket::Use::kBody, bytes);
  return bytes > kMaxUnauthorizedBytes ? ticket.status() : absl::OkStatus();
}

}  // namespace spillway
