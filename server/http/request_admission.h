#pragma once

#include <memory>

#include "server/http/http_port.h"
#include "server/http/request_parser.h"

namespace spillway {

// Says whether a request whose head has come may go on arriving, and charges `claim` for its body
// so far. A `surplus` connection may only probe.
absl::Status AdmitArriving(const RequestParser& request, const HttpPort& port, bool surplus,
                           std::shared_ptr<ByteBudget::Claim>& claim);

}  // namespace spillway
