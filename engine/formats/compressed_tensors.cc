// compressed-tensors' pack-quantized. Signed values are stored with 2^(bits - 1) added:
//   weight_packed     [outputs][inputs * bits / 32]  each row one bit stream, lowest bit first
//   weight_scale      [outputs][groups]
//   weight_zero_point [outputs * bits / 32][groups]  each column one stream; none if symmetric
//   weight_g_idx      [inputs]                       with act-order; -1 means that there is none
// Its int-quantized has signed bytes in `weight` instead, and may have one scale and zero for all.

#include <algorithm>
#include <string_view>

#include "base/sizes.h"
#include "engine/formats/grouping.h"
#include "engine/formats/importers.h"
#include "engine/formats/repacking.h"
#include "engine/formats/scaled/odd_widths.h"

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
    for (size_t i = 0; i < zeros.size(); ++i) {
      zeros[i] += static_cast<float>(values[tensor.bytes == 1 ? 0 : i]);
    }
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

std::shared_ptr<const uint32_t> CodesFromSignedBytes(const Tensor& weight, BufferPool* pool) {
  const size_t outputs = weight.shape[0];
  const size_t inputs = weight.shape[1];
  const size_t whole_words = inputs / 4;
  const size_t count = CeilDiv<size_t>(inputs, 4) * outputs;
  std::shared_ptr<uint32_t> codes = NewWords(pool, count);
  if (inputs % 4 == 0) {
    TransposeRows({weight.data.get(), outputs, whole_words, whole_words}, codes.get(), outputs);
  } else {
    std::fill_n(codes.get(), count, 0);
    for (size_t i = 0; i < weight.bytes; ++i) {
      codes.get()[i % inputs / 4 * outputs + i / inputs] |=
          static_cast<uint32_t>(weight.data.get()[i]) << (i % inputs % 4 * 8);
    }
  }
  for (size_t i = 0; i < count; ++i) codes.get()[i] ^= 0x80808080;
  return codes;
}

absl::StatusOr<Matrix> ReadCompressed(const CompressedTensors& stored) {
  const MatrixSlot& slot = stored.slot;
  BufferPool* pool = slot.buffers.get();
  SPILLWAY_ASSIGN_OR_RETURN(Grouping grouping, stored.grouping.Read(pool));
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor packed, stored.packed.CopiedInto(pool));
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor scales, stored.scales.CopiedInto(pool));
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<float> zeros, ReadCompressedZeros(stored));
  std::vector<float> values = scales.Floats();
  values.resize(zeros.size(), float{values.front()});
  return Matrix(QuantizedMatrix{.outputs = slot.outputs,
                                .inputs = slot.inputs,
                                .bits = stored.bits,
                                .group_size = grouping.size,
                                .codes = packed.type == "I8" ? CodesFromSignedBytes(packed, pool)
                                                             : CodesFromRowStreams(packed, pool),
                                .scales = ByGroup(values, slot.outputs, stored.groups),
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

// The shape that is wanted of a tensor with a value for each group, or one for all.
TensorShape ShapeByGroup(const ImportSite& site, std::string_view suffix, int groups) {
  const Tensor* tensor = site.Peek(suffix);
  if (tensor != nullptr && groups == 1 && CountElements(*tensor) == 1) return tensor->shape;
  return {site.slot.outputs, groups};
}

// Early releases stored zero points unpacked.
const Tensor* FindCompressedZeros(const ImportSite& site, int bits, int groups) {
  const std::string name = site.Name("weight_zero_point");
  const Tensor* zeros = site.Peek("weight_zero_point");
  if (zeros != nullptr && zeros->type == "I8") {
    return site.lookup.Take(name, ShapeByGroup(site, "weight_zero_point", groups));
  }
  return site.lookup.Words(name, {CeilDiv(site.slot.outputs * bits, 32), groups});
}

}  // namespace

bool LooksLikeCompressedTensors(const ImportSite& site) {
  return site.Peek("weight_packed") != nullptr || site.Peek("weight_shape") != nullptr;
}

bool LooksLikeGroupedBytes(const ImportSite& site) {
  const Tensor* weight = site.Peek("weight");
  const int inputs = site.slot.inputs;
  if (weight == nullptr || weight->type != "I8" || weight->MatrixSize(1) != inputs) return false;
  const int64_t groups = site.SizeOf("weight_scale", 1);
  return site.config.asymmetric || site.Peek("weight_zero_point") != nullptr ||
         site.Peek("weight_g_idx") != nullptr || (groups > 1 && groups > CeilDiv(inputs, 32));
}

std::optional<StoredMatrix> ImportCompressedTensors(const ImportSite& site) {
  if (!site.ConfirmShape("weight_shape")) return std::nullopt;
  const MatrixSlot& slot = site.slot;
  const bool as_bytes = LooksLikeGroupedBytes(site);
  const int bits = as_bytes ? 8 : FindCompressedBits(site);
  const int groups = CountGroups(site, site.SizeOf("weight_scale", 1));
  const Tensor* packed = as_bytes
                             ? site.lookup.Take(site.Name("weight"), {slot.outputs, slot.inputs})
                             : site.lookup.Words(site.Name("weight_packed"),
                                                 {slot.outputs, CeilDiv(slot.inputs * bits, 32)});
  const Tensor* scales =
      site.lookup.Floats(site.Name("weight_scale"), ShapeByGroup(site, "weight_scale", groups));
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
  auto read = [stored = std::move(stored)] { return ReadCompressed(stored); };
  return KeepOddWidth({format, std::move(read)}, slot, /*symmetric=*/!asymmetric);
}

}  // namespace spillway
