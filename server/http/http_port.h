#pragma once

#include "server/http/connection/tls.h"
#include "server/http/http_options.h"
#include "server/service/service.h"

namespace spillway {

// What the connections of a port share. It outlives them.
struct HttpPort {
  Service& service;
  HttpOptions options;
  TlsContext tls;  // null without TLS
};

}  // namespace spillway
