#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/text/grammar/grammar_spec.h"
#include "engine/text/grammar/rules/rule_list.h"

// From the text of a schema to a rule. With UniqueKeys beside it, it admits only valid values.

namespace spillway {

absl::StatusOr<std::string> AnswerRule(std::string_view schema, RuleList& rules,
                                       const WorkBudget& budget);

// There is none for a tool that is not strict and that no arguments can satisfy.
absl::StatusOr<std::optional<std::string>> ArgumentsRule(const CallableTool& tool,
                                                         const ToolSyntax& syntax, RuleList& rules,
                                                         const WorkBudget& budget);

}  // namespace spillway
