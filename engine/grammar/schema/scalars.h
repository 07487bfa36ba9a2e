#pragma once

#include <string_view>

#include "engine/grammar/schema/keywords.h"

namespace spillway {

// Each takes the result of KeywordsOf, and gives a schema that xgrammar enforces in full, or false.

absl::StatusOr<Schema> StringSchema(const Schema& keywords, Rigor rigor);
absl::StatusOr<Schema> NumberSchema(const Schema& keywords, bool whole, Rigor rigor);
Schema EnumSchema(const Schema& keywords);

// Copies a pair such as minItems and maxItems, as integers. False if no count lies between them.
bool CopyCounts(const Schema& keywords, const char* least, const char* most, Schema& schema);

}  // namespace spillway
