#pragma once

#include <vector>

#include "engine/text/grammar/schema/value_sets.h"

namespace spillway {

// Sets `has_value`, and takes out all that no finite value can complete, which would be a dead end
// for a model that had begun it.
absl::Status PruneValueSets(std::vector<ValueSet>& sets, RegexPool& pool, const WorkBudget& budget);

}  // namespace spillway
