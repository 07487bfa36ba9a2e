#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "server/batcher/batcher_options.h"
#include "server/cli/loading/load_model.h"
#include "server/cli/serve/life_cycle.h"
#include "server/http/http_server.h"
#include "server/service/server_defaults.h"

namespace spillway {

struct ServeFlags {
  ModelFlags model;
  std::string host = "127.0.0.1";
  int http_port = 8000;
  int grpc_port = 8001;
  bool no_grpc = false;
  std::string api_key;
  std::string api_key_file;
  bool require_api_key = false;
  size_t max_request_bytes = ServiceOptions().max_request_bytes;
  std::string tls_certificate_file;
  std::string tls_key_file;
  std::vector<std::string> cors_origins;
  int max_connections = static_cast<int>(HttpOptions().max_connections);
  std::chrono::milliseconds idle_timeout = HttpOptions().idle_timeout;
  bool vllm_metrics = false;
  ServerDefaults defaults;
  std::optional<int> max_output_tokens;
  BatcherOptions batcher;
  DrainOptions drain;
};

// Serves until a stop signal, drains, and returns OK. If the engine fails, it ends the process.
absl::Status RunServe(const ServeFlags& flags);

// The "host:port" at which a client on this machine reaches a server bound to `host`.
std::string LocalAddress(const std::string& host, int port);

}  // namespace spillway
