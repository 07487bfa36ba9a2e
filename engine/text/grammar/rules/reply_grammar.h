#pragma once

#include <string>

#include "engine/text/grammar/grammar_spec.h"
#include "engine/text/grammar/work_budget.h"

namespace spillway {

// Writes the EBNF for a whole reply: its reasoning, and then its answer or its tool calls. Together
// with UniqueKeys, it accepts only values that satisfy their schemas. If the spec drops a leading
// space, the grammar starts with one.
absl::StatusOr<std::string> ReplyGrammar(const GrammarSpec& spec, const WorkBudget& budget);

}  // namespace spillway
