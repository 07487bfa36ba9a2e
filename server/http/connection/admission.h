#pragma once

#include <memory>
#include <string>

#include "server/http/connection/request_parser.h"
#include "server/http/connection/tls.h"
#include "server/http/cors.h"
#include "server/http/http_server.h"
#include "server/service/service.h"

namespace spillway {

// What the connections of a port share. It outlives them.
struct HttpPort {
  Service& service;
  HttpOptions options;
  TlsContext tls;  // null without TLS
};

using TicketOrError = absl::StatusOr<std::shared_ptr<Ticket>>;

// Checks the origin and the key of a request whose head has arrived from `address`.
TicketOrError AdmitHead(const RequestParser& request, const HttpPort& port,
                        const std::string& address, const OwnAddress& own);

// Says whether the rest of the request may be read, and charges its ticket for the body so far. A
// connection that is over the limit may only probe.
absl::Status AdmitBody(const RequestParser& request, const HttpPort& port, bool over_limit,
                       const TicketOrError& ticket);

}  // namespace spillway
