// GPTQ, as AutoGPTQ and GPTQModel write it:
//   qweight [inputs * bits / 32][outputs]  the canonical codes, used in place
//   qzeros  [groups][outputs * bits / 32]  each row one bit stream, lowest bit first
//   scales  [groups][outputs]
//   g_idx   [inputs]                       the group of each input; old files have none

#include "engine/formats/gptq/gptq.h"

#include <algorithm>
#include <array>

#include "base/sizes.h"
#include "engine/formats/repacking.h"
#include "engine/formats/scaled/odd_widths.h"

namespace spillway {
namespace {

// What GPTQModel subtracts from word `index` of a row of zero points.
uint32_t SubtractedWord(int bits, size_t index) {
  constexpr std::array<uint32_t, 3> kThreeBits = {0x24924924, 0x92492492, 0x49249249};
  return bits == 3 ? kThreeBits[index % 3] : 0xFFFFFFFFU / ((1U << bits) - 1);
}

// Adds one to each field, with no carry into the next. `row` ends in a spare word.
void IncrementFields(std::vector<uint32_t>& row, int bits) {
  for (size_t index = 0; (index + 1) * bits <= 32 * (row.size() - 1); ++index) {
    const uint32_t field = FieldOfStream(row.data(), 1, bits, index);
    const uint64_t flips = uint64_t{(field ^ (field + 1)) & ((1U << bits) - 1)}
                           << (index * bits % 32);
    row[index * bits / 32] ^= static_cast<uint32_t>(flips);
    row[index * bits / 32 + 1] ^= static_cast<uint32_t>(flips >> 32);
  }
}

absl::StatusOr<Matrix> ReadGptq(const GptqTensors& stored, ZeroShift shift) {
  const int bits = stored.format.bits;
  BufferPool* pool = stored.slot.buffers.get();
  SPILLWAY_ASSIGN_OR_RETURN(Grouping grouping, stored.grouping.Read(pool));
  SPILLWAY_ASSIGN_OR_RETURN(const PackedTensors tensors, stored.packed.CopiedInto(pool));
  return Matrix(
      QuantizedMatrix{.outputs = stored.slot.outputs,
                      .inputs = stored.slot.inputs,
                      .bits = bits,
                      .group_size = grouping.size,
                      .codes = tensors.codes.Words(),
                      .scales = tensors.scales.Floats(),
                      .zeros = UnpackGptqZeros(tensors.zeros, bits, shift, stored.slot.outputs),
                      .input_order = std::move(grouping.input_order)});
}

// The words in a row of qzeros. Some producers round the outputs to a multiple of 32, up or down.
int ZeroRowWords(const ImportSite& site, int bits) {
  const int outputs = site.slot.outputs;
  for (const int blocks : {outputs / 32, CeilDiv(outputs, 32)}) {
    const int words = blocks * bits;
    if (site.SizeOf("qzeros", 0) > 0 && site.SizeOf("qzeros", 1) == words) return words;
  }
  return CeilDiv(outputs * bits, 32);
}

// Returns the bits that the shapes of qweight and qzeros agree on, or else the stated bits.
int FindGptqBits(const ImportSite& site) {
  const int stated = std::min(site.config.bits.value_or(4), 8);
  for (const int bits : {stated, 4, 8, 2, 3, 1, 5, 6, 7}) {
    if (site.SizeOf("qweight", 0) == CeilDiv(site.slot.inputs * bits, 32) &&
        site.SizeOf("qzeros", 1) == ZeroRowWords(site, bits)) {
      return bits;
    }
  }
  return stated;
}

bool IsGptqWidth(int bits) { return bits == 2 || bits == 3 || bits == 4 || bits == 8; }

}  // namespace

ZeroShift ZeroShiftFor(const QuantizationConfig& config, int bits) {
  const int global_bits = config.bits.value_or(bits);
  if (config.zeros_follow_global_bits && IsGptqWidth(global_bits)) bits = global_bits;
  const bool fieldwise =
      bits == 3 && config.fieldwise_3bit_zeros && config.zeros != GptqZeros::kPlain;
  return {fieldwise ? GptqZeros::kFieldMinusOne : config.zeros, bits};
}

std::vector<float> UnpackGptqZeros(const Tensor& qzeros, int bits, ZeroShift shift,
                                   size_t outputs) {
  const size_t groups = qzeros.shape[0];
  const size_t row_words = qzeros.shape[1];
  const size_t kept_outputs = std::min(outputs, row_words * 32 / bits);
  const uint32_t mask = (1U << bits) - 1;
  const bool by_words = shift.rule == GptqZeros::kWordMinusOnes;
  const bool by_fields = shift.rule == GptqZeros::kFieldMinusOne;
  const bool by_own_fields = by_fields && shift.bits == bits;
  const uint32_t field_offset = by_own_fields ? 1 : 0;
  const std::shared_ptr<const uint32_t> words = qzeros.Words();

  const auto symmetric_zero = static_cast<float>(1U << (bits - 1));
  std::vector<float> zeros(groups * outputs, symmetric_zero);
  std::vector<uint32_t> row(row_words + 1);  // a spare word lets every field read two
  for (size_t group = 0; group < groups; ++group) {
    for (size_t i = 0; i < row_words; ++i) {
      row[i] = words.get()[group * row_words + i];
      if (by_words) row[i] += SubtractedWord(shift.bits, i);
    }
    if (by_fields && !by_own_fields) IncrementFields(row, shift.bits);
    for (size_t output = 0; output < kept_outputs; ++output) {
      const size_t bit = output * bits;
      const uint64_t pair = row[bit / 32] | uint64_t{row[bit / 32 + 1]} << 32;
      const auto field = static_cast<uint32_t>(pair >> (bit % 32));
      zeros[group * outputs + output] = static_cast<float>((field + field_offset) & mask);
    }
  }
  return zeros;
}

bool LooksLikeGptq(const ImportSite& site) {
  return site.Peek("qweight") != nullptr || site.Peek("qzeros") != nullptr;
}

std::optional<GptqTensors> FindGptqTensors(const ImportSite& site) {
  const MatrixSlot& slot = site.slot;
  const int bits = FindGptqBits(site);
  if (!IsGptqWidth(bits) && !site.config.packs_any_width) {
    return site.Refuse("{} is {}-bit GPTQ; use a copy with 2, 3, 4 or 8 bits", slot.module, bits);
  }
  const int groups = CountGroups(site, site.SizeOf("scales", 0));
  const std::optional<PackedTensors> packed = PackedTensors::IfAllFound(
      {site.lookup.Words(site.Name("qweight"), {CeilDiv(slot.inputs * bits, 32), slot.outputs}),
       site.lookup.Words(site.Name("qzeros"), {groups, ZeroRowWords(site, bits)}),
       site.lookup.Floats(site.Name("scales"), {groups, slot.outputs})});
  if (!packed) return std::nullopt;
  if (packed->zeros.shape[1] < CeilDiv(slot.outputs * bits, 32) && !site.config.symmetric) {
    return site.Refuse(
        "{}.qzeros lacks zero points, and the settings do not say sym: true; use a copy that "
        "keeps this layer dense",
        slot.module);
  }
  MatrixFormat format{.name = "GPTQ", .bits = bits};
  const std::optional<StoredGrouping> grouping =
      FindGrouping(site, {.suffix = "g_idx"}, groups, format);
  if (!grouping) return std::nullopt;
  return GptqTensors{slot, format, *grouping, *packed};
}

std::optional<StoredMatrix> ImportGptq(const ImportSite& site) {
  std::optional<GptqTensors> found = FindGptqTensors(site);
  if (!found) return std::nullopt;
  const MatrixFormat format = found->format;
  auto read = [shift = ZeroShiftFor(site.config, format.bits), stored = *std::move(found)] {
    return ReadGptq(stored, shift);
  };
  return KeepOddWidth({format, std::move(read)}, site.slot, /*symmetric=*/false);
}

}  // namespace spillway
