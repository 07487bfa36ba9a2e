#pragma once

// All methods send a matrix to the device a slab of outputs at a time, which bounds the memory, and
// get it back packed.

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

  // Takes the next `rows` rows of `spare`.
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

// The group size, limited to the number of inputs.
int GroupSizeOf(const Unquantized& source);
LevelRules LevelRulesOf(const Unquantized& source);

absl::StatusOr<QuantizedMatrix> QuantizeInSlabs(Device& device, const Unquantized& source,
                                                const SlabNeeds& needs,
                                                absl::FunctionRef<void(WeightSlab)> queue_method);

// Fails if a scale overflows `scale_type`, or is NaN, which marks a weight that is not finite.
absl::Status CheckScales(std::span<const float> scales, DType scale_type);

}  // namespace spillway
