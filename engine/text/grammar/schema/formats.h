#pragma once

#include <string_view>

#include "engine/text/grammar/regex/search.h"

namespace spillway {

// The strings of a `format`. One that JSON Schema does not define is an annotation, and has all.
Regex FormatRegex(RegexPool& pool, std::string_view format, Reading reading);

}  // namespace spillway
