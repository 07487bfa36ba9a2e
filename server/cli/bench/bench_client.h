#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace spillway {

// An HTTP client that drives many requests from the calling thread. It ignores proxy settings.
class BenchClient {
 public:
  // Gets the next bytes of one reply. Returning false drops every connection, which is no error.
  using Receiver = std::function<bool(int request, std::string_view bytes)>;

  // A request that is sent once `is_due` has said so. Its number follows those of the others.
  struct DelayedRequest {
    std::string body;
    std::function<bool()> is_due;
  };

  // If `ca_file` is empty, https trusts what the system does.
  BenchClient(std::string url, std::string api_key, std::string ca_file = "");

  // Both fail if a connection fails or a status is not 200.
  [[nodiscard]] absl::StatusOr<std::string> Get(const std::string& path) const;
  // Sends all the requests at once, and returns when all have ended.
  absl::Status PostAll(const std::string& path, const std::vector<std::string>& bodies,
                       const Receiver& receive, const DelayedRequest* late = nullptr) const;

 private:
  std::string url_;
  std::string api_key_;
  std::string ca_file_;
};

}  // namespace spillway
