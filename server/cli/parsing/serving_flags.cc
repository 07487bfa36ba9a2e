#include "server/api/read_defaults.h"
#include "server/cli/parsing/add_flag.h"
#include "server/cli/parsing/command_flags.h"
#include "server/http/cors.h"

namespace spillway {

void AddServeFlags(CLI::App& command, ServeFlags& flags) {
  AddModelFlags(command, flags.model);
  StartGroup(command, "Network");
  AddText(command, "--host", "HOST", flags.host,
          fmt::format("The address to listen on (default: {})", flags.host));
  AddCount(command, "--http-port,--port", flags.http_port, 0, 65535,
           "The HTTP port; 0 takes a free one");
  AddCount(command, "--grpc-port", flags.grpc_port, 0, 65535, "The gRPC port; 0 takes a free one");
  command.add_flag("--no-grpc", flags.no_grpc, "Serve HTTP alone, and open no gRPC port");
  AddText(command, "--api-key", "KEY", flags.api_key, "Require this bearer token");
  AddText(command, "--api-key-file", "FILE", flags.api_key_file,
          "Require one of these keys, a name:key on each line; SIGHUP reads it again");
  command.add_flag("--require-api-key", flags.require_api_key, "Do not start without a key");
  AddText(command, "--tls-cert", "FILE", flags.tls_certificate_file,
          "Serve both ports over TLS, with this PEM certificate chain");
  AddText(command, "--tls-key", "FILE", flags.tls_key_file, "The certificate's PEM private key");
  AddParsed(command, "--cors-origin", "URL,...",
            "Let web pages from these origins call, or * for all (default: none)", ParseOrigins,
            Into(flags.cors_origins));
  AddCount(command, "--max-connections", flags.max_connections, 1, 1'000'000,
           "HTTP connections open at once");
  AddSeconds(command, "--idle-timeout", flags.idle_timeout, 0.01,
             "Close an HTTP connection that makes no progress for this long");
  StartGroup(command, "Requests");
  AddText(command, "--served-model-name", "NAME", flags.model.served_name,
          "The only model name that requests may give (default: any)");
  AddParsed(command, "--defaults", "JSON",
            R"(Fields for requests that leave them out, such as '{"temperature": 0.7}')",
            ReadServerDefaults, Into(flags.defaults));
  AddParsed(command, "--max-output-tokens", "N",
            "Cut every reply at this length, whatever a request asks for", TokensFrom(1),
            Into(flags.max_output_tokens));
  AddCount(command, "--max-batch", flags.batcher.max_batch, 1, 4096, "Sequences running at once");
  AddCount(command, "--max-queue", flags.batcher.max_queue, 0, 1'000'000, "Sequences waiting");
  AddParsed(command, "--max-queue-bytes", "SIZE",
            fmt::format("Host memory for all open requests (default: {}MiB)",
                        flags.max_request_bytes >> 20),
            ParseByteSize, Into(flags.max_request_bytes));
  AddParsed(command, "--prefix-cache-size", "SIZE",
            "The most that unused prefixes may keep (default: a share of the budget)",
            ParseByteSize, Into(flags.model.prefix_cache_bytes));
  command.add_flag_callback(
      "--no-prefix-cache", [&flags] { flags.batcher.prefix_cache = false; },
      "Compute every prompt in full, and keep nothing of it");
  AddSeconds(command, "--stall-timeout", flags.batcher.stall_timeout, 0.01,
             "Cancel a stream whose client stops reading for this long");
  StartGroup(command, "Operations");
  AddSeconds(command, "--step-timeout", flags.batcher.step_timeout, 0.1,
             "Fail and exit if the engine makes no progress for this long");
  AddSeconds(command, "--drain-delay", flags.drain.delay, 0,
             "After SIGTERM, serve new connections for this long");
  AddSeconds(command, "--drain-timeout", flags.drain.timeout, 0,
             "After SIGTERM, give open requests this long to finish");
  command.add_flag("--vllm-metrics", flags.vllm_metrics,
                   "Add the gauges that the Kubernetes inference gateway reads");
}

void AddTlsCaFlag(CLI::App& command, std::string& file) {
  AddText(command, "--tls-ca", "FILE", file,
          "The PEM certificates to trust for an https URL (default: the system's)");
}

void AddHealthFlags(CLI::App& command, HealthFlags& flags) {
  AddText(command, "--host", "HOST", flags.host,
          fmt::format("The address that the server listens on (default: {})", flags.host));
  AddCount(command, "--http-port,--port", flags.http_port, 1, 65535, "Its HTTP port");
  AddText(command, "--url", "URL", flags.url, "The server, in place of those two");
  AddTlsCaFlag(command, flags.tls_ca_file);
  command.add_flag("--live", flags.live, "Ask only whether it is alive");
}

void AddChatFlags(CLI::App& command, ChatFlags& flags) {
  StartGroup(command, "Chat");
  AddText(command, "--system", "TEXT", flags.system, "A system message");
  AddParsed(command, "--temperature", "T", "0 is greedy (default: the model's)", Between(0.0, 2.0),
            Into(flags.temperature));
  AddParsed(command, "--max-tokens", "N", "The longest reply", TokensFrom(1),
            Into(flags.max_tokens));
  command.add_flag("--no-history", flags.no_history, "Keep what you type out of the history file");
  AddModelFlags(command, flags.model);
}

}  // namespace spillway
