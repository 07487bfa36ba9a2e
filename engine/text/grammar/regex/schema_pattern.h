#pragma once

// Translates a JSON Schema `pattern`, with its anchors and lookaheads, into a regex of the pool.

#include <cstdint>
#include <string_view>

#include "base/status.h"
#include "engine/text/grammar/regex/regex_pool.h"

namespace spillway {

// Some strings pass one JSON Schema validator and fail another. An answer must avoid those, both
// where it has to satisfy a schema and where it has to fail one, as it must fail all options of a
// `oneOf` but one. So there are two approximations of what a schema accepts.
enum class Validation : uint8_t {
  kStrict,   // what every validator accepts
  kLenient,  // what any validator might accept
};

// The strings in which `pattern` finds a match. As in JSON Schema, the match may be anywhere.
absl::StatusOr<Regex> SchemaPatternRegex(RegexPool& pool, std::string_view pattern,
                                         Validation validation);

// The strings that match one of Spillway's own patterns from start to end.
Regex BuiltInRegex(RegexPool& pool, std::string_view pattern);

}  // namespace spillway
