#include "server/cli/serve/serve_command.h"

#include <cstdlib>
#include <memory>
#include <optional>
#include <utility>

#include "base/ticker.h"
#include "server/batcher/batcher.h"
#include "server/cli/console.h"
#include "server/cli/signals.h"
#include "server/grpc/grpc_server.h"
#include "server/http/connection/tls.h"
#include "server/service/prompt/prompts.h"
#include "server/service/service.h"
#include "server/service/settings.h"

namespace spillway {
namespace {

absl::StatusOr<std::vector<ApiKey>> ReadNamedKeys(const ServeFlags& flags) {
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<ApiKey> keys, ReadApiKeyFile(flags.api_key_file));
  // This key goes first, so that the file's name wins if the file has the same key.
  if (!flags.api_key.empty()) keys.insert(keys.begin(), {"default", flags.api_key});
  return keys;
}

// Returns the keys of --api-key and --api-key-file together, or nothing if no key is required.
absl::StatusOr<std::optional<std::vector<ApiKey>>> KeysAtStart(const ServeFlags& flags) {
  if (flags.api_key_file.empty()) {
    if (!flags.api_key.empty()) return std::vector<ApiKey>{{.key = flags.api_key}};
    if (!flags.require_api_key) return std::nullopt;
    return InvalidArgument(
        "--require-api-key is set, but the key is missing or empty; set SPILLWAY_API_KEY");
  }
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<ApiKey> keys, ReadNamedKeys(flags));
  if (keys.empty()) {
    return InvalidArgument("{} holds no key; write a name:key on each line", flags.api_key_file);
  }
  return keys;
}

// Reads the key file again, and logs the outcome. If the file is invalid, the keys do not change.
void ReloadKeys(const ServeFlags& flags, Service& service) {
  absl::StatusOr<std::vector<ApiKey>> keys = ReadNamedKeys(flags);
  if (!keys.ok()) {
    Log(LogLevel::kError, "keys", "the earlier API keys stay, since " + MessageOf(keys.status()));
    return;
  }
  const int64_t count = std::ssize(*keys);
  service.ReplaceApiKeys(*std::move(keys));
  Log(count > 0 ? LogLevel::kInfo : LogLevel::kWarning, "keys",
      fmt::format("read the API keys again, and now accept {} of them", count), {{"keys", count}});
}

// Makes the checks of --defaults that need the model.
absl::Status SetRequestDefaults(const ServeFlags& flags, int vocab_size, ServedModel& model) {
  absl::Status status = CheckServerDefaults(flags.defaults, vocab_size);
  status.Update(CheckDefaultKwargs(flags.defaults.template_kwargs, model));
  if (!status.ok()) return InvalidArgument("--defaults: {}", MessageOf(status));
  model.server_defaults = flags.defaults;
  model.max_output_tokens = flags.max_output_tokens;
  return absl::OkStatus();
}

std::string ExampleRequest(const std::string& url, bool chats, bool needs_key) {
  return fmt::format(
      "  curl {}/v1/{} -H 'Content-Type: application/json' \\\n    {}-d '{{{}, "
      "\"max_tokens\": 64}}'",
      url, chats ? "chat/completions" : "completions",
      needs_key ? "-H \"Authorization: Bearer $SPILLWAY_API_KEY\" " : "",
      chats ? R"("messages": [{"role": "user", "content": "What is a spillway?"}])"
            : R"("prompt": "A spillway is")");
}

void AnnounceReady(const RunningServer& server, const ServeFlags& flags, const std::string& summary,
                   std::chrono::duration<double> took) {
  const absl::StatusOr<const ServedModel*> model = server.service.FindModel();
  if (!model.ok()) return;
  const std::string http = LocalAddress(flags.host, server.http.port());
  const bool has_grpc = server.grpc != nullptr;
  const std::string grpc = has_grpc ? LocalAddress(flags.host, server.grpc->port()) : "";
  const bool encrypted = !flags.tls_key_file.empty();
  const std::string report =
      fmt::format("{}\nReady    in {:.1f} s: HTTP on {}, gRPC {}{}", summary, took.count(), http,
                  has_grpc ? "on " + grpc : "off", encrypted ? ", with TLS" : "");
  if (LogIsJson()) {
    Log(LogLevel::kInfo, "ready", report,
        {{"model", (*model)->name}, {"http", http}, {"grpc", grpc}});
  } else {
    const std::string url = (encrypted ? "https://" : "http://") + http;
    TellUser(fmt::format("{}\n\nOpen {}/ in a browser, or send a request:\n\n{}\n", report, url,
                         ExampleRequest(url, (*model)->chat_template.ok(),
                                        server.service.options().api_keys.has_value())));
  }
}

}  // namespace

std::string LocalAddress(const std::string& host, int port) {
  if (host == "0.0.0.0") return LocalAddress("127.0.0.1", port);
  if (host == "::") return LocalAddress("::1", port);
  const bool needs_brackets = host.find(':') != std::string::npos && !host.starts_with('[');
  return needs_brackets ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

absl::Status RunServe(const ServeFlags& flags) {
  if (!flags.no_grpc && flags.http_port == flags.grpc_port && flags.http_port != 0) {
    return InvalidArgument("--http-port and --grpc-port are both {}; change one", flags.http_port);
  }
  std::optional<TlsIdentity> tls;
  if (!flags.tls_certificate_file.empty() || !flags.tls_key_file.empty()) {
    SPILLWAY_ASSIGN_OR_RETURN(tls, LoadTlsIdentity(flags.tls_certificate_file, flags.tls_key_file));
  }
  if (!flags.api_key_file.empty()) CatchHangUp();
  SPILLWAY_ASSIGN_OR_RETURN(const auto api_keys, KeysAtStart(flags));
  const auto began = std::chrono::steady_clock::now();
  CatchStopSignals();
  // The guard is declared first, so that it also covers the destructors of everything below.
  std::optional<ExitGuard> guard(std::in_place, StopRequested, EXIT_SUCCESS);

  // The ports come first: a taken one fails at once, and probes are answered during a long load.
  Service service({.api_keys = api_keys,
                   .max_request_bytes = flags.max_request_bytes,
                   .stall_timeout = flags.batcher.stall_timeout,
                   .vllm_metrics = flags.vllm_metrics});
  const Ticker key_reloader(std::chrono::milliseconds(100), [&] {
    if (TakeHangUp()) ReloadKeys(flags, service);
  });
  const HttpOptions http_options{.host = flags.host,
                                 .port = flags.http_port,
                                 .max_connections = static_cast<size_t>(flags.max_connections),
                                 .idle_timeout = flags.idle_timeout,
                                 .tls = tls,
                                 .cors_origins = flags.cors_origins};
  const GrpcOptions grpc_options{.host = flags.host,
                                 .port = flags.grpc_port,
                                 .tls = tls,
                                 .stall_timeout = flags.batcher.stall_timeout};
  SPILLWAY_ASSIGN_OR_RETURN(const auto http, HttpServer::Start(service, http_options));
  std::unique_ptr<GrpcServer> grpc;
  if (!flags.no_grpc) {
    SPILLWAY_ASSIGN_OR_RETURN(grpc, GrpcServer::Start(service, grpc_options));
  }
  if (!api_keys && !http->loopback_only()) {
    TellWarning(fmt::format(
        "listening on {} with no API key, so anyone who reaches it can use it; set --api-key",
        flags.host));
  }

  absl::StatusOr<LoadedModel> loaded = LoadModel(flags.model, flags.batcher.max_batch);
  if (StopRequested()) return absl::OkStatus();
  SPILLWAY_RETURN_IF_ERROR(loaded.status());
  SPILLWAY_RETURN_IF_ERROR(
      SetRequestDefaults(flags, loaded->engine->limits().vocab_size, loaded->served));
  guard.reset();

  Batcher batcher(*loaded->engine, flags.batcher);
  service.Start(std::move(loaded->served), batcher);
  const RunningServer server = {service, *http, grpc.get(), batcher};
  AnnounceReady(server, flags, loaded->summary, std::chrono::steady_clock::now() - began);

  const absl::Status failure = ServeUntilStopped(server, flags.drain);
  guard.emplace([] { return true; }, failure.ok() ? EXIT_SUCCESS : EXIT_FAILURE);
  service.Stop();
  http->Stop();
  if (grpc) grpc->Stop();
  batcher.Stop();
  if (batcher.engine_failure().ok()) return absl::OkStatus();
  if (failure.ok()) TellFailure(batcher.engine_failure());
  ExitWithoutUnloading();
}

}  // namespace spillway
