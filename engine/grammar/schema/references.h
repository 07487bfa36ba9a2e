#pragma once

#include <string>

#include "engine/grammar/schema/keywords.h"
#include "engine/grammar/work_budget.h"

namespace spillway {

// What a `$ref` points to. Nothing outside the schema is ever fetched.
absl::StatusOr<const Schema*> FollowReference(const Schema& root, const std::string& reference);

// Refuses definitions that every value would have to repeat without end. They are those of a
// simplified schema, in an array.
absl::Status CheckFinite(const Schema& definitions, const WorkBudget& budget);

Schema ReferenceTo(size_t definition);
size_t DefinitionOf(const Schema& reference);

}  // namespace spillway
