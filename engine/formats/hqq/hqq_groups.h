#pragma once

#include <algorithm>
#include <climits>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/formats/importers.h"

namespace spillway {

// HQQ's scales, or its zero points: one value for each group, which may itself be quantized.
struct HqqValues {
  struct Quantized {
    Tensor scales;
    Tensor zeros;
  };

  Tensor values;
  std::optional<Quantized> quantized;

  [[nodiscard]] int64_t count() const { return CountElements(values); }
  [[nodiscard]] absl::StatusOr<std::vector<float>> Read(BufferPool* pool) const;
};

// `kind` is "scale" or "zero". On failure this records the error and returns nothing.
std::optional<HqqValues> FindHqqValues(const ImportSite& site, std::string_view kind);

// HQQ groups the flat run of weights, [outputs][inputs], with no regard for rows: axis 1 takes
// neighbours, and axis 0 weights that lie `count` apart. This recasts either as canonical groups,
// the largest that lie within HQQ's.
class HqqGroups {
 public:
  // `count` divides the number of weights.
  HqqGroups(const MatrixSlot& slot, int64_t count, GroupAxis axis);

  [[nodiscard]] GroupAxis axis() const { return axis_; }
  [[nodiscard]] int size() const { return static_cast<int>(size_); }
  // The size of HQQ's groups, or 0 if they are the canonical ones.
  [[nodiscard]] int flat_size() const {
    return stored_size_ == size_ ? 0 : static_cast<int>(std::min<size_t>(stored_size_, INT_MAX));
  }
  // Converts a value for each HQQ group to one for each canonical group.
  [[nodiscard]] std::vector<float> Arrange(std::vector<float> values) const;

 private:
  size_t outputs_;
  size_t inputs_;
  size_t stored_size_;
  GroupAxis axis_;
  size_t size_;
};

}  // namespace spillway
