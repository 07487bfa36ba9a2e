#pragma once

// Parses a regular expression, in roughly the syntax that Python and JavaScript have in common.

#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "engine/text/grammar/regex/char_class.h"

namespace spillway {

inline constexpr int32_t kUnbounded = std::numeric_limits<int32_t>::max();

struct RegexNode {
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
  CharClass chars;
  std::vector<RegexNode> parts;
  int32_t min = 0;  // with `max`, the counts of a kRepeat
  int32_t max = 0;
};

absl::StatusOr<RegexNode> ParseRegex(std::string_view text, RegexDialect dialect);

absl::Status UnsupportedInPattern(std::string_view what);

}  // namespace spillway
