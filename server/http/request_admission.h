#pragma once

#include <memory>

#include "server/http/connection/request_parser.h"
#include "server/http/cors.h"
#include "server/http/http_port.h"

namespace spillway {

using TicketOrRefusal = absl::StatusOr<std::shared_ptr<Ticket>>;

// For a request whose head has come, from the client at `address`.
TicketOrRefusal AdmitHead(const RequestParser& request, const HttpPort& port,
                          const std::string& address, const OwnAddress& own);

// Says whether it may go on arriving, and charges its ticket for the body so far. A `surplus`
// connection may only probe.
absl::Status AdmitArriving(const RequestParser& request, const HttpPort& port, bool surplus,
                           const TicketOrRefusal& ticket);

}  // namespace spillway
