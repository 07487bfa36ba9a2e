#pragma once

#include <string>
#include <string_view>

#include "base/status.h"

namespace spillway {

// The certificate and key of both ports, as PEM text. They have been checked to belong together.
struct TlsIdentity {
  std::string certificate_chain;
  std::string private_key;
};

struct ListeningSocket {
  int descriptor = -1;  // the caller closes it
  bool is_ipv6 = false;
  bool is_loopback = false;
  std::string address;  // numeric
  int port = 0;
};

// Listens on one of the host's addresses, an IPv4 one if it has any. Errors advise changing --host
// or `port_flag`.
absl::StatusOr<ListeningSocket> Listen(const std::string& host, int port,
                                       std::string_view port_flag);

}  // namespace spillway
