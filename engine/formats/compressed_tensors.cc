// compressed-tensors' pack-quantized. Signed values are stored with 2^(bits - 1) added:
//   weight_packed     [outputs][inputs * bits / 32]  each row one bit stream, lowest bit first
//   weight_scale      [outputs][groups]
//   weight_zero_point [outputs * bits / 32][groups]  each column one stream; none if symmetric
//   weight_g_idx      [inputs]                       with act-order; -1 means that there is none

#include <algorithm>

#include "base/sizes.h"
#include "engine/formats/grouping.h"
#include "engine/formats/importers.h"
#include "engine/formats/repacking.h"

namespace spillway {
namespace {

struct CompressedTensors {
  MatrixSlot slot;
  int bits = 0;
  int groups = 0;
  StoredGrouping grouping;
  Tensor packed;
  Tensor scales;
  std::optional<Tensor> zeros;
};

absl::StatusOr<std::vector<float>> ReadCompressedZeros(const CompressedTensors& stored) {
  const size_t outputs = stored.slot.outputs;
  const size_t groups = stored.groups;
  const int middle = 1 << (stored.bits - 1);
  std::vector<float> zeros(outputs * groups, static_cast<float>(middle));
  if (!stored.zeros) return zeros;
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor tensor,
                            stored.zeros->CopiedInto(stored.slot.buffers.get()));
  if (tensor.type == "I8") {
    const auto* values = reinterpret_cast<const int8_t*>(tensor.data.get());
    for (size_t i = 0; i < zeros.size(); ++i) zeros[i] += static_cast<float>(values[i]);
  } else {
    const std::shared_ptr<const uint32_t> words = tensor.Words();
    for (size_t output = 0; output < outputs; ++output) {
      for (size_t group = 0; group < groups; ++group) {
        zeros[output * groups + group] =
            static_cast<float>(FieldOfStream(words.get() + group, groups, stored.bits, output));
      }
    }
  }
  return ByGroup(zeros, outputs, groups);
}

absl::StatusOr<Matrix> ReadCompressed(const CompressedTensors& stored) {
  const MatrixSlot& slot = stored.slot;
  BufferPool* pool = slot.buffers.get();
  SPILLWAY_ASSIGN_OR_RETURN(Grouping grouping, stored.grouping.Read(pool));
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor packed, stored.packed.CopiedInto(pool));
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor scales, stored.scales.CopiedInto(pool));
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<float> zeros, ReadCompressedZeros(stored));
  return Matrix(QuantizedMatrix{.outputs = slot.outputs,
                                .inputs = slot.inputs,
                                .bits = stored.bits,
                                .group_size = grouping.size,
                                .codes = CodesFromRowStreams(packed, pool),
                                .scales = ByGroup(scales.Floats(), slot.outputs, stored.groups),
                                .zeros = std::move(zeros),
                                .input_order = std::move(grouping.input_order)});
}

int FindCompressedBits(const ImportSite& site) {
  const int inputs = site.slot.inputs;
  const int64_t words = site.SizeOf("weight_packed", 1);
  const int stated = std::min(site.config.bits.value_or(4), 8);
  // Words with spare bits are another layout, which must not be mistaken for a stream of wider
  // codes.
  if (words == CeilDiv(inputs, 32 / stated)) return stated;
  for (const int bits : {stated, 4, 8, 2, 3, 1, 5, 6, 7}) {
    if (words == CeilDiv(inputs * bits, 32)) return bits;
  }
  return stated;
}

// Early releases stored zero points unpacked.
const Tensor* FindCompressedZeros(const ImportSite& site, int bits, int groups) {
  const std::string name = site.Name("weight_zero_point");
  const Tensor* zeros = site.Peek("weight_zero_point");
  if (zeros != nullptr && zeros->type == "I8") {
    return site.lookup.Take(name, {site.slot.outputs, groups});
  }
  return site.lookup.Words(name, {CeilDiv(site.slot.outputs * bits, 32), groups});
}

}  // namespace

bool LooksLikeCompressedTensors(const ImportSite& site) {
  return site.Peek("weight_packed") != nullptr || site.Peek("weight_shape") != nullptr;
}

std::optional<StoredMatrix> ImportCompressedTensors(const ImportSite& site) {
  if (!site.ConfirmShape("weight_shape")) return std::nullopt;
  const MatrixSlot& slot = site.slot;
  const int bits = FindCompressedBits(site);
  const int groups = CountGroups(site, site.SizeOf("weight_scale", 1));
  const Tensor* packed = site.lookup.Words(site.Name("weight_packed"),
                                           {slot.outputs, CeilDiv(slot.inputs * bits, 32)});
  const Tensor* scales = site.lookup.Floats(site.Name("weight_scale"), {slot.outputs, groups});
  const bool asymmetric = site.config.asymmetric || site.Peek("weight_zero_point") != nullptr;
  const Tensor* zeros = asymmetric ? FindCompressedZeros(site, bits, groups) : nullptr;
  if (packed == nullptr || scales == nullptr || (asymmetric && zeros == nullptr)) {
    return std::nullopt;
  }
  MatrixFormat format{.name = "compressed-tensors", .bits = bits};
  std::optional<StoredGrouping> grouping =
      FindGrouping(site, {.suffix = "weight_g_idx", .may_be_unset = true}, groups, format);
  if (!grouping) return std::nullopt;
  CompressedTensors stored{.slot = slot,
                           .bits = bits,
                           .groups = groups,
                           .grouping = *std::move(grouping),
                           .packed = *packed,
                           .scales = *scales,
                           .zeros = asymmetric ? std::optional(*zeros) : std::nullopt};
  return StoredMatrix{format, [stored = std::move(stored)] { return ReadCompressed(stored); }};
}

}  // namespace spillway
