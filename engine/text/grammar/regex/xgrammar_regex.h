#pragma once

// Writes the regular expressions that xgrammar compiles itself: those of the `regex` and `choice`
// response formats, which constrain a whole answer.

#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace spillway {

// Rewrites a client's regular expression in the subset that xgrammar reads correctly: ASCII,
// without anchors, flags or named classes. It rejects what xgrammar would silently ignore.
absl::StatusOr<std::string> ToXgrammarRegex(std::string_view text);

// Matches exactly these words, which must be UTF-8. There must be at least one. Common prefixes are
// factored out, since xgrammar follows each alternative of a plain list separately.
std::string XgrammarRegexOfWords(std::vector<std::string> words);

}  // namespace spillway
