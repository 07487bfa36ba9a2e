// GPTQ, as AutoGPTQ and GPTQModel write it:
//   qweight [inputs * bits / 32][outputs]  the canonical codes, used in place
//   qzeros  [groups][outputs * bits / 32]  each row one bit stream, lowest bit first
//   scales  [groups][outputs]
//   g_idx   [inputs]                       the group of each input; old files have none

#include <algorithm>
#include <array>

#include "engine/checkpoint/digest.h"
#include "engine/formats/grouping.h"
#include "engine/formats/importers.h"
#include "kernels/api/sizes.h"

namespace spillway {
namespace {

struct GptqTensors {
  MatrixSlot slot;
  int bits = 0;
  int groups = 0;
  int group_size = 0;  // unused if there is a g_idx
  GptqZeros zero_rule = GptqZeros::kPlain;
  Tensor qweight;
  Tensor qzeros;
  Tensor scales;
  std::optional<Tensor> g_idx;
};

// What GPTQModel subtracts from word `index` of a row of zero points.
uint32_t SubtractedWord(int bits, size_t index) {
  constexpr std::array<uint32_t, 3> kThreeBits = {0x24924924, 0x92492492, 0x49249249};
  return bits == 3 ? kThreeBits[index % 3] : 0xFFFFFFFFU / ((1U << bits) - 1);
}

std::vector<float> UnpackGptqZeros(const GptqTensors& stored, const Tensor& qzeros) {
  const size_t outputs = stored.slot.outputs;
  const size_t row_words = qzeros.shape[1];
  const size_t kept_outputs = std::min(outputs, row_words * 32 / stored.bits);
  const uint32_t mask = (1U << stored.bits) - 1;
  const uint32_t field_offset = stored.zero_rule == GptqZeros::kFieldMinusOne ? 1 : 0;
  const bool whole_words = stored.zero_rule == GptqZeros::kWordMinusOnes;
  const std::shared_ptr<const uint32_t> words = qzeros.Words();

  const auto symmetric_zero = static_cast<float>(1U << (stored.bits - 1));
  std::vector<float> zeros(stored.groups * outputs, symmetric_zero);
  std::vector<uint32_t> row(row_words + 1);  // a spare word lets every field read two
  for (size_t group = 0; group < static_cast<size_t>(stored.groups); ++group) {
    for (size_t i = 0; i < row_words; ++i) {
      row[i] = words.get()[group * row_words + i];
      if (whole_words) row[i] += SubtractedWord(stored.bits, i);
    }
    for (size_t output = 0; output < kept_outputs; ++output) {
      const size_t bit = output * stored.bits;
      const uint64_t pair = row[bit / 32] | uint64_t{row[bit / 32 + 1]} << 32;
      const auto field = static_cast<uint32_t>(pair >> (bit % 32));
      zeros[group * outputs + output] = static_cast<float>((field + field_offset) & mask);
    }
  }
  return zeros;
}

absl::StatusOr<Grouping> ReadGptqGrouping(const GptqTensors& stored) {
  if (!stored.g_idx) return Grouping{.size = stored.group_size};
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor g_idx,
                            stored.g_idx->CopiedInto(stored.slot.buffers.get()));
  const std::shared_ptr<const uint32_t> indices = g_idx.Words();
  absl::StatusOr<Grouping> grouping =
      GroupByIndex({indices.get(), static_cast<size_t>(stored.slot.inputs)}, stored.groups);
  if (grouping.ok()) return grouping;
  return InvalidArgument("{}.g_idx {}; download or quantize the model again", stored.slot.module,
                         MessageOf(grouping.status()));
}

absl::StatusOr<Matrix> ReadGptq(const GptqTensors& stored) {
  SPILLWAY_ASSIGN_OR_RETURN(Grouping grouping, ReadGptqGrouping(stored));
  BufferPool* pool = stored.slot.buffers.get();
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor qweight, stored.qweight.CopiedInto(pool));
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor qzeros, stored.qzeros.CopiedInto(pool));
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor scales, stored.scales.CopiedInto(pool));
  return Matrix(QuantizedMatrix{.outputs = stored.slot.outputs,
                                .inputs = stored.slot.inputs,
                                .bits = stored.bits,
                                .group_size = grouping.size,
                                .codes = qweight.Words(),
                                .scales = scales.Floats(),
                                .zeros = UnpackGptqZeros(stored, qzeros),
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

uint64_t DigestOrder(const std::vector<int32_t>& order) {
  Digest digest;
  digest.AddBytes({reinterpret_cast<const char*>(order.data()), order.size() * sizeof(int32_t)});
  return order.empty() ? 0 : digest.value();
}

// The width that both packed tensors agree on; failing that, the stated one.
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

GptqZeros ZeroRuleFor(const QuantizationConfig& config, int bits) {
  return bits == 3 && config.fieldwise_3bit_zeros ? GptqZeros::kFieldMinusOne : config.zeros;
}

std::optional<GptqTensors> FindGptqTensors(const ImportSite& site, int bits) {
  const MatrixSlot& slot = site.slot;
  const int groups = CountGroups(site);
  TensorLookup& lookup = site.lookup;
  const Tensor* qweight =
      lookup.Words(site.Name("qweight"), {CeilDiv(slot.inputs * bits, 32), slot.outputs});
  const Tensor* qzeros = lookup.Words(site.Name("qzeros"), {groups, ZeroRowWords(site, bits)});
  const Tensor* scales = lookup.Floats(site.Name("scales"), {groups, slot.outputs});
  const Tensor* g_idx = site.Peek("g_idx");
  const bool indexed =
      (g_idx != nullptr && g_idx->bytes > 0) || (site.config.scattered_groups && groups > 1);
  g_idx = indexed ? lookup.Words(site.Name("g_idx"), {slot.inputs}) : nullptr;
  if (qweight == nullptr || qzeros == nullptr || scales == nullptr) return std::nullopt;
  if (indexed && g_idx == nullptr) return std::nullopt;
  if (qzeros->shape[1] < CeilDiv(slot.outputs * bits, 32) && !site.config.symmetric) {
    lookup.Refuse(InvalidArgument(
        "{}.qzeros lacks zero points, and the settings do not say sym: true; use a copy that "
        "keeps this layer dense",
        slot.module));
    return std::nullopt;
  }

  const std::optional<int> group_size = indexed ? 0 : FindGroupSize(site, groups);
  if (!group_size) return std::nullopt;
  return GptqTensors{.slot = slot,
                     .bits = bits,
                     .groups = groups,
                     .group_size = *group_size,
                     .zero_rule = ZeroRuleFor(site.config, bits),
                     .qweight = *qweight,
                     .qzeros = *qzeros,
                     .scales = *scales,
                     .g_idx = indexed ? std::optional(*g_idx) : std::nullopt};
}

}  // namespace

bool LooksLikeGptq(const ImportSite& site) {
  return site.Peek("qweight") != nullptr || site.Peek("qzeros") != nullptr;
}

std::optional<StoredMatrix> ImportGptq(const ImportSite& site) {
  const int bits = FindGptqBits(site);
  if (bits != 2 && bits != 3 && bits != 4 && bits != 8) {
    site.lookup.Refuse(InvalidArgument("{} is {}-bit GPTQ; use a copy with 2, 3, 4 or 8 bits",
                                       site.slot.module, bits));
    return std::nullopt;
  }
  const std::optional<GptqTensors> stored = FindGptqTensors(site, bits);
  if (!stored) return std::nullopt;
  const absl::StatusOr<Grouping> grouping = ReadGptqGrouping(*stored);
  if (!grouping.ok()) {
    site.lookup.Refuse(grouping.status());
    return std::nullopt;
  }
  const MatrixFormat format{.name = "GPTQ",
                            .bits = bits,
                            .group_size = stored->groups == 1 ? -1 : grouping->size,
                            .act_order = !grouping->input_order.empty(),
                            .order_digest = DigestOrder(grouping->input_order)};
  return StoredMatrix{format, [tensors = *stored] { return ReadGptq(tensors); }};
}

}  // namespace spillway
