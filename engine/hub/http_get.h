#pragma once

#include <curl/curl.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/hub/hub.h"

namespace spillway {

struct HttpGetRequest {
  std::string url;
  uint64_t offset = 0;  // The first byte wanted. A server may ignore it and send them all.
  uint64_t end = 0;     // One past the last byte wanted, or 0 for all the rest.
  // Takes the body of a successful answer in pieces, each with its position in the whole.
  std::function<absl::Status(uint64_t position, std::string_view bytes)> on_data;
};

struct HttpGetReply {
  int code = 0;                                     // 0 if the connection failed
  std::string connection_error;                     // libcurl's description of that failure
  std::string error_code;                           // the hub's X-Error-Code
  std::string next_page;                            // from Link
  std::optional<std::chrono::seconds> retry_after;  // from Retry-After, or else RateLimit

  [[nodiscard]] bool ok() const { return code == 200 || code == 206; }
};

// Makes GET requests that follow redirects and share connections. Not thread-safe.
class HttpGetter {
 public:
  // `options` must outlive this.
  explicit HttpGetter(const HubOptions& options);

  // Any HTTP status is a reply, and so is a failed connection. An error means that retrying is
  // useless.
  absl::StatusOr<HttpGetReply> Get(const HttpGetRequest& request);

  // Later requests are sent without the token.
  void DropToken() { token_dropped_ = true; }
  [[nodiscard]] bool token_dropped() const { return token_dropped_; }

 private:
  const HubOptions& options_;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_;
  bool token_dropped_ = false;
};

}  // namespace spillway
