#pragma once

#include <string>

#include "engine/text/grammar/rules/json_rules.h"
#include "engine/text/reply/calls/parameter_types.h"
#include "engine/text/reply/reply_syntax.h"

namespace spillway {

// A rule for a call's arguments as a list of elements. The first of `sets` has their objects.
// `types` tells how the values will be read.
absl::StatusOr<std::string> XmlArguments(std::span<const ValueSet> sets, const ToolSyntax& syntax,
                                         const ParameterTypes& types, JsonRules& json);

}  // namespace spillway
