#pragma once

#include <string_view>

#include "engine/text/jinja/syntax/ast.h"

namespace spillway::jinja {

// Parses a template's source. If it throws Error, `line` is the line at fault.
Block ParseSource(std::string_view source, int& line);

}  // namespace spillway::jinja
