#pragma once

#include <string>

#include "base/status.h"

namespace spillway {

struct HealthFlags {
  std::string url;  // if empty, it is built from the host and the port
  std::string host = "127.0.0.1";
  int http_port = 8000;
  std::string tls_ca_file;
  bool live = false;
};

// Asks a running server whether it is ready, or only alive. If not, the error says why.
absl::Status RunHealth(const HealthFlags& flags);

}  // namespace spillway
