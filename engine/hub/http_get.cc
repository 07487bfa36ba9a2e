#include "engine/hub/http_get.h"

#include <algorithm>
#include <ctime>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/sizes.h"
#include "base/status.h"
#include "engine/hub/callbacks.h"

// From this release on, a redirect to another host, port or scheme drops the Authorization header.
static_assert(LIBCURL_VERSION_NUM >= 0x075500, "libcurl 7.85 or newer is needed");

namespace spillway {
namespace {

struct Transfer {
  CURL* curl;
  const HubOptions& options;
  const HttpGetRequest& request;
  uint64_t received = 0;
  absl::Status stop;  // why a callback ended it
};

CURL* NewCurlHandle() {
  static const CURLcode kInitialized = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = kInitialized == CURLE_OK ? curl_easy_init() : nullptr;
  SPILLWAY_CHECK(curl != nullptr);
  return curl;
}

int ResponseCode(CURL* curl) {
  long code = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
  return static_cast<int>(code);
}

std::string ResponseHeader(CURL* curl, const char* name) {
  curl_header* header = nullptr;
  return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value
                                                                                 : "";
}

size_t OnBody(char* bytes, size_t /*always_one*/, size_t count, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  const uint64_t start = ResponseCode(transfer.curl) == 206 ? transfer.request.offset : 0;
  transfer.stop = transfer.request.on_data(start + transfer.received, {bytes, count});
  transfer.received += count;
  return transfer.stop.ok() ? count : 0;
}

int OnTick(void* context, curl_off_t /*download_total*/, curl_off_t /*downloaded*/,
           curl_off_t /*upload_total*/, curl_off_t /*uploaded*/) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  transfer.stop.Update(CheckNotCancelled(transfer.options));
  return transfer.stop.ok() ? 0 : 1;
}

// The URL in `<url>; rel="next"`.
std::string NextLink(const std::string& links) {
  const size_t relation = links.find("rel=\"next\"");
  if (relation == std::string::npos) return "";
  const size_t open = links.rfind('<', relation);
  if (open == std::string::npos) return "";
  return links.substr(open + 1, links.find('>', open) - open - 1);
}

// A number of seconds, or a date.
std::optional<std::chrono::seconds> ParseRetryAfter(const std::string& value) {
  if (uint32_t seconds = 0; absl::SimpleAtoi(value, &seconds)) return std::chrono::seconds(seconds);
  const time_t date = curl_getdate(value.c_str(), nullptr);
  if (date < 0) return std::nullopt;
  return std::chrono::seconds(std::max<time_t>(date - std::time(nullptr), 0));
}

// `"api";r=0;t=12` says that no requests remain for 12 seconds. There may be several such quotas,
// and the one with the least left decides.
std::optional<std::chrono::seconds> ParseRateLimit(const std::string& value) {
  std::optional<std::chrono::seconds> wait;
  uint32_t least_left = UINT32_MAX;
  for (const auto quota : absl::StrSplit(value, ',')) {
    uint32_t left = 0;
    std::optional<std::chrono::seconds> reset;
    for (auto field : absl::StrSplit(quota, ';')) {
      field = absl::StripAsciiWhitespace(field);
      uint32_t number = 0;
      if (absl::ConsumePrefix(&field, "r=") && absl::SimpleAtoi(field, &number)) left = number;
      if (absl::ConsumePrefix(&field, "t=") && absl::SimpleAtoi(field, &number)) {
        reset = std::chrono::seconds(number);
      }
    }
    if (!reset || left > least_left) continue;
    wait = left < least_left ? reset : std::max(wait, reset);
    least_left = left;
  }
  return wait;
}

HttpGetReply ReadReply(CURL* curl) {
  HttpGetReply reply{.code = ResponseCode(curl),
                     .error_code = ResponseHeader(curl, "X-Error-Code"),
                     .next_page = NextLink(ResponseHeader(curl, "Link")),
                     .retry_after = ParseRetryAfter(ResponseHeader(curl, "Retry-After"))};
  // The hub sends RateLimit with other answers too, where it is no reason to wait.
  if (!reply.retry_after && reply.code == 429) {
    reply.retry_after = ParseRateLimit(ResponseHeader(curl, "RateLimit"));
  }
  return reply;
}

// Uses libcurl's fixed texts, since its detailed ones can quote signed URLs.
absl::StatusOr<HttpGetReply> TransportError(CURLcode code, const std::string& endpoint) {
  const char* cause = curl_easy_strerror(code);
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return absl::FailedPreconditionError(fmt::format(
          "cannot verify the certificate of {}; install ca-certificates, or set SSL_CERT_FILE",
          endpoint));
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_TOO_MANY_REDIRECTS:
      return InvalidArgument("cannot download from {} ({}); check HF_ENDPOINT", endpoint, cause);
    default:
      return HttpGetReply{.connection_error = cause};
  }
}

}  // namespace

HttpGetter::HttpGetter(const HubOptions& options)
    : options_(options), curl_(NewCurlHandle(), curl_easy_cleanup) {
  CURL* curl = curl_.get();
  const HubSettings& settings = options.settings;
  const auto timeout = static_cast<long>(settings.stall_timeout.count());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "spillway/" SPILLWAY_HUB_CLIENT_VERSION);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR,
                   settings.endpoint.starts_with("https:") ? "https" : "http,https");
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, timeout);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, static_cast<long>(512 * kKiB));
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, OnTick);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  if (!settings.ca_bundle.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, settings.ca_bundle.c_str());
  }
}

absl::StatusOr<HttpGetReply> HttpGetter::Get(const HttpGetRequest& request) {
  CURL* curl = curl_.get();
  const HubSettings& settings = options_.settings;
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(nullptr, curl_slist_free_all);
  if (!settings.token.empty() && !token_dropped_ &&
      request.url.starts_with(settings.endpoint + "/")) {
    headers.reset(curl_slist_append(nullptr, ("Authorization: Bearer " + settings.token).c_str()));
  }
  const std::string range =
      fmt::format("{}-{}", request.offset, request.end > 0 ? std::to_string(request.end - 1) : "");
  Transfer transfer{.curl = curl, .options = options_, .request = request};
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_RANGE,
                   request.offset > 0 || request.end > 0 ? range.c_str() : nullptr);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);

  const CURLcode code = curl_easy_perform(curl);
  SPILLWAY_RETURN_IF_ERROR(transfer.stop);
  if (code != CURLE_OK && code != CURLE_HTTP_RETURNED_ERROR) {
    return TransportError(code, settings.endpoint);
  }
  return ReadReply(curl);
}

}  // namespace spillway
