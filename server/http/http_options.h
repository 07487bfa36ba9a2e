#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "server/service/listening_socket.h"

namespace spillway {

struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 8000;  // 0 takes any free port
  size_t max_connections = 8192;
  // For a request's head to arrive, and for each advance in reading a body or writing a reply.
  std::chrono::milliseconds idle_timeout = std::chrono::seconds(75);
  std::optional<TlsIdentity> tls;
  std::vector<std::string> cors_origins;  // whose pages may call; "*" stands for all
};

}  // namespace spillway
