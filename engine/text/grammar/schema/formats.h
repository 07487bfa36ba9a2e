#pragma once

#include <string_view>

#include "engine/text/grammar/regex/schema_pattern.h"

namespace spillway {

// The strings that satisfy a JSON Schema `format`, such as "date". A format that the standard does
// not define is only an annotation, and accepts every string.
Regex FormatRegex(RegexPool& pool, std::string_view format, Validation validation);

}  // namespace spillway
