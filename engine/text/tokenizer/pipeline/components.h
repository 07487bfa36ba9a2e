#pragma once

// What the readers of tokenizer.json's components share. They return a status for what they do not
// support, and throw json::exception for a value of the wrong type, which Tokenizer catches.

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace spillway {

// The component itself, or the members of a Sequence, which lie under `list_key`. Null has none.
absl::StatusOr<std::vector<const nlohmann::json*>> FlattenSequence(const nlohmann::json& component,
                                                                   const char* list_key);

absl::Status UnsupportedComponent(std::string_view kind, std::string_view name);

// Tables are indexed by id, so ids have a bound far above any real vocabulary.
absl::StatusOr<int32_t> ReadTokenId(const nlohmann::json& id);

enum class PrependScheme : uint8_t { kNever, kFirst, kAlways };

// Reads a Metaspace pre-tokenizer or decoder, old or new.
absl::StatusOr<PrependScheme> ReadPrependScheme(const nlohmann::json& metaspace);

}  // namespace spillway
