#include "server/cli/health/health_command.h"

#include <curl/curl.h>

#include <string_view>

#include "server/cli/console.h"
#include "server/cli/curl_request.h"
#include "server/cli/serve/serve_command.h"

namespace spillway {
namespace {

constexpr long kProbeSeconds = 4;
constexpr size_t kMaxProbeBytes = 4096;

std::string ProbeUrl(const HealthFlags& flags, const std::string& scheme) {
  std::string url =
      flags.url.empty() ? scheme + LocalAddress(flags.host, flags.http_port) : flags.url;
  for (const std::string_view suffix : {"/", "/v1", "/health"}) {
    if (url.ends_with(suffix)) url.resize(url.size() - suffix.size());
  }
  return url + (flags.live ? "/health/live" : "/health");
}

size_t KeepProbeReply(char* data, size_t /*one*/, size_t size, void* context) {
  std::string& body = *static_cast<std::string*>(context);
  if (body.size() < kMaxProbeBytes) body.append(data, size);
  return size;
}

struct ProbeReply {
  std::string url;
  long status = 0;
  std::string body;
};

absl::StatusOr<ProbeReply> Probe(const HealthFlags& flags, const std::string& scheme) {
  ProbeReply reply{.url = ProbeUrl(flags, scheme)};
  const CurlRequest probe = NewCurlRequest(reply.url, flags.tls_ca_file);
  curl_easy_setopt(probe.get(), CURLOPT_TIMEOUT, kProbeSeconds);
  curl_easy_setopt(probe.get(), CURLOPT_WRITEFUNCTION, KeepProbeReply);
  curl_easy_setopt(probe.get(), CURLOPT_WRITEDATA, &reply.body);
  if (flags.tls_ca_file.empty() && flags.url.empty()) {
    // A certificate seldom names the address that its server listens on, and a probe holds no
    // secret. Kubernetes' probes do the same.
    curl_easy_setopt(probe.get(), CURLOPT_SSL_VERIFYPEER, 0L);
    curl_easy_setopt(probe.get(), CURLOPT_SSL_VERIFYHOST, 0L);
  }
  if (const CURLcode error = curl_easy_perform(probe.get()); error != CURLE_OK) {
    const char* remedy = flags.url.empty() ? "start the server, or check --http-port"
                                           : "start the server, or check --url";
    return NoAnswerFrom(reply.url, error, remedy);
  }
  curl_easy_getinfo(probe.get(), CURLINFO_RESPONSE_CODE, &reply.status);
  return reply;
}

}  // namespace

absl::Status RunHealth(const HealthFlags& flags) {
  SPILLWAY_ASSIGN_OR_RETURN(ProbeReply reply, Probe(flags, "http://"));
  // Retrying with TLS means that a container's health check need not know whether TLS is on.
  if (flags.url.empty() && ErrorFieldOf(reply.body, "code") == "tls_required") {
    SPILLWAY_ASSIGN_OR_RETURN(reply, Probe(flags, "https://"));
  }
  if (reply.status != 200) {
    const std::string reason = ErrorFieldOf(reply.body, "message").value_or("");
    return absl::UnavailableError(fmt::format("{} answered {}{}{}", reply.url, reply.status,
                                              reason.empty() ? "" : ": ", reason));
  }
  WriteNow(stdout, flags.live ? "live\n" : "ready\n");
  return absl::OkStatus();
}

}  // namespace spillway
