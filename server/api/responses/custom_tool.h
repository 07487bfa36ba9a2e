#pragma once

#include <string>
#include <string_view>

#include "server/api/fields.h"
#include "server/service/request.h"

// A custom tool takes free text. Chat templates know only functions, so the model gets it as a
// function with one string parameter.

namespace spillway {

Tool ReadCustomTool(const Fields& tool);

std::string ArgumentsOfCustomInput(std::string_view input);
// The arguments may have been cut short.
std::string CustomInputOfArguments(const std::string& arguments);

}  // namespace spillway
