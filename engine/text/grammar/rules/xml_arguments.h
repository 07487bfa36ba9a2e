#pragma once

#include <string>

#include "engine/text/grammar/rules/json_rules.h"
#include "engine/text/reply/reply_syntax.h"
#include "engine/text/reply/tool_calls/parameter_types.h"

namespace spillway {

// Writes the rule for the arguments of an XML tool call, which are a list of <parameter=...>
// elements. The first of `sets` holds the argument objects. `types` says how the reply parser will
// read each value, so that the grammar allows only text that is read back as a valid one.
absl::StatusOr<std::string> XmlArguments(std::span<const ValueSet> sets, const ToolSyntax& syntax,
                                         const ParameterTypes& types, JsonRules& json);

}  // namespace spillway
