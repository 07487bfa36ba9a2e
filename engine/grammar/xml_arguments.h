#pragma once

#include "engine/grammar/shapes.h"
#include "engine/grammar/work_budget.h"
#include "engine/text/reply/reply_syntax.h"

namespace spillway {

// A call's arguments as a list of elements, from the simplified schema of an object.
absl::StatusOr<shape::Shape> XmlArguments(const Schema& schema, const ToolSyntax& syntax,
                                          const WorkBudget& budget);

}  // namespace spillway
