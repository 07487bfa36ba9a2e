#include "engine/quantize/methods/methods.h"
#include "engine/quantize/methods/slabs.h"

namespace spillway {

absl::StatusOr<Quantized> QuantizeByRounding(Device& device, const Unquantized& source) {
  const auto round = [&](const WeightSlab& slab) {
    device.solver()->Run(FitOp{slab.groups, slab.weights, slab.levels});
    slab.RoundToNearest(*device.solver());
  };
  SPILLWAY_ASSIGN_OR_RETURN(QuantizedMatrix matrix, QuantizeInSlabs(device, source, {}, round));
  return Quantized{std::move(matrix)};
}

}  // namespace spillway
