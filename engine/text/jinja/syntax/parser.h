#pragma once

#include <string_view>

#include "engine/text/jinja/syntax/syntax.h"

namespace spillway::jinja {

// Keeps `line` at the place that it has reached, for the caller to report if it throws Error.
Block ParseSource(std::string_view source, int& line);

}  // namespace spillway::jinja
