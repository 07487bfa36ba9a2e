#pragma once

// Reads the files of a tokenizer or a chat template, with errors that tell a user what to do.

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "base/status.h"

namespace spillway {

// Drops a byte order mark, and rejects a Git LFS pointer. An absent file gives NotFound.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& file);

// Parses a JSON object, which may have Python's NaN and Infinity. `name` is used in the error.
absl::StatusOr<nlohmann::json> ParseJsonSettings(std::string_view text, std::string_view name);
// An absent file gives an empty object.
absl::StatusOr<nlohmann::json> ReadJsonSettings(const std::filesystem::path& file);

}  // namespace spillway
