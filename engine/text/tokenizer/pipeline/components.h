#pragma once

// Helpers for reading the components of tokenizer.json. A reader returns a status for what it does
// not support. A field of the wrong type is recorded in the JsonFields, and Tokenizer reports it.

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

#include "base/json_fields.h"
#include "base/status.h"

namespace spillway {

// Returns the component at `key`, or its members if it is a Sequence, which lists them under
// `list_key`. An absent component has none.
absl::StatusOr<std::vector<JsonFields>> ReadComponents(const JsonFields& file, const char* key,
                                                       const char* list_key);

absl::Status UnsupportedComponent(std::string_view kind, std::string_view name);

// Tables are indexed by id, so ids have a bound far above any real vocabulary.
absl::StatusOr<int32_t> ReadTokenId(const nlohmann::json& id);

enum class PrependScheme : uint8_t { kNever, kFirst, kAlways };

// Reads a Metaspace pre-tokenizer or decoder, in its current or its older form.
absl::StatusOr<PrependScheme> ReadPrependScheme(const JsonFields& metaspace);

}  // namespace spillway
