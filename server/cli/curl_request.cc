#include "server/cli/curl_request.h"

#include <nlohmann/json.hpp>

#include "base/json_fields.h"

namespace spillway {

CurlRequest NewCurlRequest(const std::string& url, const std::string& ca_file) {
  CurlRequest request(curl_easy_init(), curl_easy_cleanup);
  SPILLWAY_CHECK(request != nullptr);
  curl_easy_setopt(request.get(), CURLOPT_URL, url.c_str());
  curl_easy_setopt(request.get(), CURLOPT_PROXY, "");
  curl_easy_setopt(request.get(), CURLOPT_NOSIGNAL, 1L);
  if (!ca_file.empty()) curl_easy_setopt(request.get(), CURLOPT_CAINFO, ca_file.c_str());
  return request;
}

absl::Status NoAnswerFrom(const std::string& url, CURLcode error, const char* remedy) {
  if (error == CURLE_PEER_FAILED_VERIFICATION || error == CURLE_SSL_CACERT_BADFILE) {
    remedy = "give --tls-ca the certificate's issuer, and use a name that it lists";
  }
  return absl::UnavailableError(
      fmt::format("no answer from {} ({}); {}", url, curl_easy_strerror(error), remedy));
}

std::optional<std::string> ErrorFieldOf(std::string_view body, std::string_view field) {
  const auto reply = nlohmann::json::parse(body, nullptr, /*allow_exceptions=*/false);
  return JsonFields(reply).Section("error").String(field);
}

}  // namespace spillway
