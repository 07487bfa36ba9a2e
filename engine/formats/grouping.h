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

// The tensor that has the group of each input, if a layout has one.
struct GroupIndex {
  std::string_view suffix;
  bool may_be_unset = false;  // holding -1, it means that the groups are consecutive
};

// A grouping that was checked. It is read again with the matrix, since a model may have tens of
// thousands.
struct StoredGrouping {
  int groups = 0;
  int size = 0;
  std::optional<Tensor> index;  // absent if the groups are consecutive

  [[nodiscard]] absl::StatusOr<Grouping> Read(BufferPool* pool) const;
};

// Also fills in what `format` says about groups. Gives nothing after recording why.
std::optional<StoredGrouping> FindGrouping(const ImportSite& site, const GroupIndex& index,
                                           int groups, MatrixFormat& format);

// `stored`, the number of groups that the slot's scales have. If that is unusable, what the
// settings imply, so that a message about their shape makes sense.
int CountGroups(const ImportSite& site, int64_t stored);

// The size of `groups` consecutive groups. The last may be short, so the count alone does not
// always tell; then it gives nothing, after recording why.
std::optional<int> FindGroupSize(const ImportSite& site, int groups);

// From the group of each input. An error's message continues a sentence about the tensor.
absl::StatusOr<Grouping> GroupByIndex(std::span<const uint32_t> group_of_input, int groups);

}  // namespace spillway
