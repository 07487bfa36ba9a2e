#pragma once

#include <filesystem>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace spillway {

struct ApiKey {
  std::string name;  // empty if the server has a single key
  std::string key;
};

// Reads a `name:key` from each line. No error quotes the file, since any part of it may be a key.
absl::StatusOr<std::vector<ApiKey>> ReadApiKeyFile(const std::filesystem::path& file);

// The keys that a server accepts, which can be replaced while it runs. Any thread may use it.
class ApiKeyStore {
 public:
  void Replace(std::vector<ApiKey> keys);
  // Returns the name of the key in an Authorization header, or Unauthenticated. The time taken does
  // not show how much of a guess was right.
  [[nodiscard]] absl::StatusOr<std::string> Authorize(std::string_view authorization) const;

 private:
  mutable std::mutex mutex_;
  std::vector<ApiKey> keys_;
};

}  // namespace spillway
