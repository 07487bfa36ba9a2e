#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace spillway {

struct ApiKey {
  std::string name;  // empty for a server's only key, which needs none
  std::string key;
};

// Reads a `name:key` from each line. No error quotes the file, since any part of it may be a key.
absl::StatusOr<std::vector<ApiKey>> ReadApiKeyFile(const std::filesystem::path& file);

// The key that `authorization` gives after "Bearer ", or null. The time taken does not show how
// much of a guess was right.
const ApiKey* FindApiKey(std::string_view authorization, const std::vector<ApiKey>& keys);

}  // namespace spillway
