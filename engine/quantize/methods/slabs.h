#pragma once

// What all methods share: a matrix goes to the device a slab of outputs at a time, which bounds
// the memory, and comes back packed.

#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/quantize/methods/methods.h"
#include "kernels/api/solver.h"

namespace spillway {

// Every plane has a column for each output, then zeros up to groups.columns, which is its stride.
struct WeightSlab {
  RowGroups groups;
  Plane weights;       // a method replaces them with their codes
  GroupLevels levels;  // and fills these in
  Plane spare;

  // The next `rows` of the spare ones.
  Plane Take(int rows) {
    const Plane taken = spare;
    spare = spare.From(rows);
    return taken;
  }
  // Queues the choice of each weight's nearest level.
  void RoundToNearest(Solver& solver) const;
};

struct SlabNeeds {
  int spare_rows = 0;
  std::vector<int32_t> input_order;  // of the slab's rows; empty for the original one
};

// No more than the inputs.
int GroupSizeOf(const Unquantized& source);
LevelRules LevelRulesOf(const Unquantized& source);

absl::StatusOr<QuantizedMatrix> QuantizeInSlabs(Device& device, const Unquantized& source,
                                                const SlabNeeds& needs,
                                                absl::FunctionRef<void(WeightSlab)> queue_method);

// NaN stands for a weight that is not finite.
absl::Status CheckScales(std::span<const float> scales, DType scale_type);

}  // namespace spillway
