#pragma once

#include <string>
#include <string_view>

#include "engine/text/reply/calls/parameter_types.h"

namespace spillway {

// The JSON for the value of parameter `name`, from a call in XML. There a string is its bare text,
// so any quotes belong to it. Other values are written in JSON or as Python prints them, since
// templates show past calls in both ways. Text that is nothing else is a string.
std::string JsonOfBareValue(std::string_view text, std::string_view name,
                            const ParameterTypes& types);

}  // namespace spillway
