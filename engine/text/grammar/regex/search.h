#pragma once

#include <cstdint>
#include <string_view>

#include "base/status.h"
#include "engine/text/grammar/regex/regex_pool.h"

namespace spillway {

// Some texts pass one validator and fail another. An answer must avoid them both where it has to
// satisfy a schema and where it has to fail one, as it fails all but one branch of a `oneOf`.
enum class Reading : uint8_t {
  kStrict,    // what every validator accepts
  kGenerous,  // what any validator might
};

// The texts in which a schema's `pattern` finds a match.
absl::StatusOr<Regex> SearchRegex(RegexPool& pool, std::string_view pattern, Reading reading);

// The texts that match, from start to end, one of the program's own patterns.
Regex BuiltInRegex(RegexPool& pool, std::string_view pattern);

}  // namespace spillway
