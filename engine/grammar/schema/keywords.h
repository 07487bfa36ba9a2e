#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "kernels/api/status.h"

namespace spillway {

// Properties are written in the order of their schema.
using Schema = nlohmann::ordered_json;

// What to do with a constraint that cannot be enforced.
enum class Rigor : uint8_t { kRefuse, kIgnore };

// An error, or under kIgnore none.
absl::Status CannotEnforce(Rigor rigor, std::string_view what);

absl::StatusOr<Schema> ParseSchema(std::string_view text);

// The keywords that constrain, with values of the right kinds and in one spelling: `const` becomes
// `enum`, `oneOf` becomes `anyOf`, `type` is an array, and false is an empty `enum`.
absl::StatusOr<Schema> KeywordsOf(const Schema& schema, Rigor rigor);

}  // namespace spillway
