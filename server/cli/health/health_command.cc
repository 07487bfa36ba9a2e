#include "server/cli/health/health_command.h"

#include <curl/curl.h>

#include <memory>
#include <nlohmann/json.hpp>
#include <string_view>

#include "server/cli/console.h"
#include "server/cli/curl_remedy.h"
#include "server/cli/serve/serve_command.h"

namespace spillway {
namespace {

constexpr long kProbeSeconds = 4;
constexpr size_t kMostProbeBytes = 4096;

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
  if (body.size() < kMostProbeBytes) body.append(data, size);
  return size;
}

struct ProbeReply {
  std::string url;
  long status = 0;
  std::string body;

  // A member of our own error object, or nothing.
  [[nodiscard]] std::string ErrorMember(const std::string& name) const {
    const auto reply = nlohmann::json::parse(body, nullptr, /*allow_exceptions=*/false);
    const nlohmann::json::json_pointer member("/error/" + name);
    if (!reply.contains(member) || !reply[member].is_string()) return "";
    return reply[member].get<std::string>();
  }
};

absl::StatusOr<ProbeReply> Probe(const HealthFlags& flags, const std::string& scheme) {
  ProbeReply reply{.url = ProbeUrl(flags, scheme)};
  const std::unique_ptr<CURL, void (*)(CURL*)> probe(curl_easy_init(), curl_easy_cleanup);
  SPILLWAY_CHECK(probe != nullptr);
  curl_easy_setopt(probe.get(), CURLOPT_URL, reply.url.c_str());
  curl_easy_setopt(probe.get(), CURLOPT_PROXY, "");
  curl_easy_setopt(probe.get(), CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(probe.get(), CURLOPT_TIMEOUT, kProbeSeconds);
  curl_easy_setopt(probe.get(), CURLOPT_WRITEFUNCTION, KeepProbeReply);
  curl_easy_setopt(probe.get(), CURLOPT_WRITEDATA, &reply.body);
  if (!flags.tls_authority_file.empty()) {
    curl_easy_setopt(probe.get(), CURLOPT_CAINFO, flags.tls_authority_file.c_str());
  } else if (flags.url.empty()) {
    // A certificate seldom names the address that its server listens on, and a probe holds no
    // secret. Kubernetes' probes do the same.
    curl_easy_setopt(probe.get(), CURLOPT_SSL_VERIFYPEER, 0L);
    curl_easy_setopt(probe.get(), CURLOPT_SSL_VERIFYHOST, 0L);
  }
  if (const CURLcode error = curl_easy_perform(probe.get()); error != CURLE_OK) {
    const char* remedy = flags.url.empty() ? "start the server, or check --http-port"
                                           : "start the server, or check --url";
    return absl::UnavailableError(fmt::format("no answer from {} ({}); {}", reply.url,
                                              curl_easy_strerror(error), RemedyFor(error, remedy)));
  }
  curl_easy_getinfo(probe.get(), CURLINFO_RESPONSE_CODE, &reply.status);
  return reply;
}

}  // namespace

absl::Status RunHealth(const HealthFlags& flags) {
  SPILLWAY_ASSIGN_OR_RETURN(ProbeReply reply, Probe(flags, "http://"));
  // So a container's health check need not know whether its server has TLS.
  if (flags.url.empty() && reply.ErrorMember("code") == "tls_required") {
    SPILLWAY_ASSIGN_OR_RETURN(reply, Probe(flags, "https://"));
  }
  if (reply.status != 200) {
    const std::string reason = reply.ErrorMember("message");
    return absl::UnavailableError(fmt::format("{} answered {}{}{}", reply.url, reply.status,
                                              reason.empty() ? "" : ": ", reason));
  }
  WriteNow(stdout, flags.live ? "live\n" : "ready\n");
  return absl::OkStatus();
}

}  // namespace spillway
