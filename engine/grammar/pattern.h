#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/api/status.h"

namespace spillway {

enum class PatternUse : uint8_t {
  kWholeText,
  kInSchema,  // a pattern with an anchor at one end only is open at the other
};

// Rewrites a regular expression as ASCII without anchors, which xgrammar reads as it is meant.
// Refuses what xgrammar would ignore.
absl::StatusOr<std::string> PreparePattern(std::string_view pattern, PatternUse use);

// Puts bounds on the length of a prepared pattern, if it is one class repeated, such as [a-z]+.
std::optional<std::string> WithLength(std::string_view prepared, int64_t least,
                                      std::optional<int64_t> most);

}  // namespace spillway
