#pragma once

// Quoting and unquoting JSON strings, for code that handles JSON as text.

#include <optional>
#include <string>
#include <string_view>

namespace spillway {

// Appends text as it would stand between the quotes of a JSON string.
void AppendJsonEscaped(std::string_view text, std::string& json);
std::string QuoteJson(std::string_view text);
// Returns nothing unless `json` is one JSON string.
std::optional<std::string> UnquoteJson(std::string_view json);

bool IsJson(std::string_view text);

// Replaces each escape of an unpaired surrogate by that of U+FFFD. JavaScript and Python write such
// escapes for a string that was cut inside an emoji, and the JSON parser rejects them. The result
// has the same length, and points into `copy` if anything was replaced.
std::string_view ReplaceLoneSurrogates(std::string_view json, std::string& copy);

}  // namespace spillway
