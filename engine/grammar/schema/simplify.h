#pragma once

#include <string_view>

#include "engine/grammar/schema/keywords.h"
#include "engine/grammar/work_budget.h"

namespace spillway {

// xgrammar reads only some keywords of a schema, and passes over the rest in silence. This rewrites
// a schema as one that it enforces in full, and all of whose values the original admits.
//
// Each subschema of the result is empty, a lone `$ref` into the root's `$defs`, a lone `anyOf`, a
// lone `enum`, or has a single `type`. The root is no `$ref`. `also` is a schema to satisfy as
// well.
absl::StatusOr<Schema> SimplifySchema(std::string_view text, const Schema& also, Rigor rigor,
                                      const WorkBudget& budget);

}  // namespace spillway
