// The earliest GPTQ files, with one group. A weight is code * scale - zero:
//   qweight [inputs * bits / 32][outputs]  the canonical codes, used in place
//   scales  [outputs][1]
//   zeros   [outputs][1]                   floating-point, and already times the scale

#include <cmath>

#include "base/sizes.h"
#include "engine/formats/importers.h"

namespace spillway {
namespace {

absl::StatusOr<Matrix> ReadEarlyGptq(const MatrixSlot& slot, int bits,
                                     const PackedTensors& stored) {
  SPILLWAY_ASSIGN_OR_RETURN(const PackedTensors tensors, stored.CopiedInto(slot.buffers.get()));
  QuantizedMatrix matrix{.outputs = slot.outputs,
                         .inputs = slot.inputs,
                         .bits = bits,
                         .group_size = slot.inputs,
                         .codes = tensors.codes.Words(),
                         .scales = tensors.scales.Floats(),
                         .zeros = tensors.zeros.Floats()};
  for (int output = 0; output < slot.outputs; ++output) {
    float& zero = matrix.zeros[output];
    if (zero != 0) zero /= matrix.scales[output];
    if (std::isfinite(zero)) continue;
    return InvalidArgument("{}.scales has no scale for output {}; quantize the model again",
                           slot.module, output);
  }
  return Matrix(std::move(matrix));
}

}  // namespace

bool LooksLikeEarlyGptq(const ImportSite& site) {
  return site.Peek("zeros") != nullptr && site.Peek("qzeros") == nullptr;
}

std::optional<StoredMatrix> ImportEarlyGptq(const ImportSite& site) {
  const MatrixSlot& slot = site.slot;
  int bits = 4;
  for (const int width : {2, 3, 8}) {
    if (site.SizeOf("qweight", 0) == CeilDiv(slot.inputs * width, 32)) bits = width;
  }
  const std::optional<PackedTensors> stored = PackedTensors::IfAllFound(
      {site.lookup.Words(site.Name("qweight"), {CeilDiv(slot.inputs * bits, 32), slot.outputs}),
       site.lookup.Floats(site.Name("zeros"), {slot.outputs, 1}),
       site.lookup.Floats(site.Name("scales"), {slot.outputs, 1})});
  if (!stored) return std::nullopt;
  const MatrixFormat format{.name = "early GPTQ", .bits = bits, .group_size = -1};
  return StoredMatrix{
      format, [slot, bits, tensors = *stored] { return ReadEarlyGptq(slot, bits, tensors); }};
}

}  // namespace spillway
