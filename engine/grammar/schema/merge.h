#pragma once

#include "engine/grammar/schema/keywords.h"

namespace spillway {

// Makes `keywords` demand `more` too. Both come from KeywordsOf, less their `$ref` and `allOf`.
absl::Status MergeKeywords(Schema& keywords, Schema more, Rigor rigor);

// Refuses to go on if so many copies of the schema would be far larger than any real schema.
absl::Status CheckCopies(size_t count, const Schema& schema);

Schema AllOf(Schema first, Schema second);

}  // namespace spillway
