#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/formats/importers.h"

namespace spillway {

// How a matrix's inputs fall into groups, as QuantizedMatrix describes it.
struct Grouping {
  int size = 0;
  std::vector<int32_t> input_order;
};

// The number of groups that the slot's `scales` has; if it has no usable one, what the settings
// imply, so that a message about its shape makes sense.
int CountGroups(const ImportSite& site);

// The size of `groups` consecutive groups. The last may be short, so the count alone does not
// always tell; then it gives nothing, after recording why.
std::optional<int> FindGroupSize(const ImportSite& site, int groups);

// From the group of each input. An error's message continues a sentence about the tensor.
absl::StatusOr<Grouping> GroupByIndex(std::span<const uint32_t> group_of_input, int groups);

}  // namespace spillway
