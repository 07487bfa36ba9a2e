#pragma once

#include <string>
#include <string_view>

#include "base/status.h"

namespace spillway {

// Rewrites a regular expression for a whole answer in the plain syntax that xgrammar reads as it
// is meant: ASCII, without anchors, flags or named classes. Refuses what xgrammar would ignore.
absl::StatusOr<std::string> PreparePattern(std::string_view text);

}  // namespace spillway
