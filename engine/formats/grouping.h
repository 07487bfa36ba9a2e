#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/formats/importers.h"

namespace spillway {

// How a matrix's inputs fall into groups, as QuantizedMatrix describes it.
struct Grouping {
  int size = 0;
  std::vector<int32_t> input_order;
};

// The tensor that has the group of each input, if a layout has one.
struct GroupIndex {
  std::string_view suffix;
  bool may_be_unset = false;  // holding -1, it means that the groups are consecutive
};

// A grouping that has been validated. Its index is read again with the matrix, since keeping tens
// of thousands of them would take too much memory.
struct StoredGrouping {
  int groups = 0;
  int size = 0;
  std::optional<Tensor> index;  // absent if the groups are consecutive

  [[nodiscard]] absl::StatusOr<Grouping> Read(BufferPool* pool) const;
};

// Also fills in what `format` says about groups. On failure it records the error and returns
// nothing.
std::optional<StoredGrouping> FindGrouping(const ImportSite& site, const GroupIndex& index,
                                           int groups, MatrixFormat& format);

// Returns `stored`, the number of groups that the slot's scales have. If that is unusable, it
// returns what the settings imply, so that a message about the scales' shape makes sense.
int CountGroups(const ImportSite& site, int64_t stored);

// Returns the size of `groups` consecutive groups. The last may be short, so the count may be
// ambiguous; then it records an error and returns nothing.
std::optional<int> FindGroupSize(const ImportSite& site, int groups);

}  // namespace spillway
