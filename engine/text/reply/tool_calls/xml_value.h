#pragma once

#include <string>
#include <string_view>

#include "engine/text/reply/tool_calls/parameter_types.h"

namespace spillway {

// Converts the value of parameter `name` in an XML tool call to JSON. A string has no quotes there,
// so any quotes are part of it. Other values are written in JSON or as Python prints them, since
// templates show past calls in both ways. Text that is no other value is a string.
std::string JsonOfXmlValue(std::string_view text, std::string_view name,
                           const ParameterTypes& types);

}  // namespace spillway
