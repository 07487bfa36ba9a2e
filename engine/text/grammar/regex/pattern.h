#pragma once

#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "engine/text/grammar/regex/char_set.h"

namespace spillway {

inline constexpr int32_t kUnbounded = std::numeric_limits<int32_t>::max();

// The syntax tree of a regular expression.
struct PatternTree {
  enum class Kind : uint8_t {
    kChars,
    kSequence,
    kAlternatives,
    kRepeat,
    kStart,
    kEnd,
    kLookahead,
    kNegativeLookahead,
  };

  Kind kind = Kind::kSequence;
  CharSet chars;
  std::vector<PatternTree> parts;
  int32_t least = 0;
  int32_t most = 0;
};

absl::StatusOr<PatternTree> ParsePattern(std::string_view text, Dialect dialect);

absl::Status UnsupportedInPattern(std::string_view what);

}  // namespace spillway
