#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "base/status.h"

namespace spillway {

// Parses a JSON object as Python and text editors write one: it may have a byte-order mark, NaN
// (read as null) and Infinity (read as 1e308). Size and depth are limited. An error's message
// continues a sentence that starts with the file's name.
absl::StatusOr<nlohmann::json> ParseLenientJsonObject(std::string_view text);

// The same text with NaN and Infinity replaced, for another parser.
absl::StatusOr<std::string> ToStrictJson(std::string_view text);

}  // namespace spillway
