#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace spillway {

// The JSON for a value as Python prints it: with single quotes, True, False, None and tuples.
// Valid JSON is returned as it is. Unset if the text is neither.
std::optional<std::string> JsonOfPythonLiteral(std::string_view text);

}  // namespace spillway
