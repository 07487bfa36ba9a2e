#pragma once

#include <string>

#include "engine/text/grammar/grammar_spec.h"
#include "engine/text/grammar/work_budget.h"

namespace spillway {

// The whole reply in xgrammar's EBNF. If the spec drops a leading space, the reply starts with one.
absl::StatusOr<std::string> ReplyGrammar(const GrammarSpec& spec, const WorkBudget& budget);

}  // namespace spillway
