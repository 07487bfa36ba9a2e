#pragma once

#include "engine/text/jinja/syntax/ast.h"

namespace spillway::jinja {

// Renders a syntax tree. The keys of `variables` are strings, and of two with the same name the
// later one wins. If it throws Error, `line` is the line of the statement at fault.
TracedText RenderBlock(const Block& block, const Dict& variables, int& line);

}  // namespace spillway::jinja
