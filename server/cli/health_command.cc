#include "server/cli/health_command.h"

#include <curl/curl.h>

#include <memory>
#include <nlohmann/json.hpp>
#include <string_view>

#include "server/cli/console.h"
#include "server/cli/serve_command.h"

namespace spillway {
namespace {

constexpr long kProbeSeconds = 4;
constexpr size_t kMostProbeBytes = 4096;

std::string ProbeUrl(const HealthFlags& flags) {
  std::string url =
      flags.url.empty() ? "http://" + LocalAddress(flags.host, flags.http_port) : flags.url;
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

// What follows the status in a complaint: our own error's message, or nothing.
std::string ReasonInReply(const std::string& body) {
  const auto reply = nlohmann::json::parse(body, nullptr, /*allow_exceptions=*/false);
  const nlohmann::json::json_pointer message("/error/message");
  if (!reply.contains(message) || !reply[message].is_string()) return "";
  return ": " + reply[message].get<std::string>();
}

}  // namespace

absl::Status RunHealth(const HealthFlags& flags) {
  const std::string url = ProbeUrl(flags);
  const std::unique_ptr<CURL, void (*)(CURL*)> probe(curl_easy_init(), curl_easy_cleanup);
  SPILLWAY_CHECK(probe != nullptr);
  std::string body;
  curl_easy_setopt(probe.get(), CURLOPT_URL, url.c_str());
  curl_easy_setopt(probe.get(), CURLOPT_PROXY, "");
  curl_easy_setopt(probe.get(), CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(probe.get(), CURLOPT_TIMEOUT, kProbeSeconds);
  curl_easy_setopt(probe.get(), CURLOPT_WRITEFUNCTION, KeepProbeReply);
  curl_easy_setopt(probe.get(), CURLOPT_WRITEDATA, &body);
  if (const CURLcode error = curl_easy_perform(probe.get()); error != CURLE_OK) {
    return absl::UnavailableError(
        fmt::format("no answer from {} ({}); start the server, or check {}", url,
                    curl_easy_strerror(error), flags.url.empty() ? "--http-port" : "--url"));
  }
  long status = 0;
  curl_easy_getinfo(probe.get(), CURLINFO_RESPONSE_CODE, &status);
  if (status != 200) {
    return absl::UnavailableError(
        fmt::format("{} answered {}{}", url, status, ReasonInReply(body)));
  }
  WriteNow(stdout, flags.live ? "live\n" : "ready\n");
  return absl::OkStatus();
}

}  // namespace spillway
