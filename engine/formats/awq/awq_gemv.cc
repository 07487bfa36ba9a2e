// AWQ's GEMV layout, always 4 bits, lowest nibble first:
//   qweight [outputs][inputs / 8]
//   qzeros  [outputs][width]      a nibble for each group, then padding
//   scales  [outputs][8 * width]  a value for each group, then padding

#include "base/sizes.h"
#include "engine/formats/grouping.h"
#include "engine/formats/importers.h"
#include "engine/formats/repacking.h"

namespace spillway {
namespace {

int GemvZeroWords(int inputs, int group_size) {
  const int multiple = group_size >= 128 ? 1 : (group_size >= 64 ? 2 : 4);
  return RoundUp(CeilDiv(CeilDiv(inputs, group_size), 8), multiple);
}

// Counts the groups up to the last one that has a nonzero scale in the first `outputs` rows.
absl::StatusOr<int> CountFilledGroups(const Tensor& scales, int64_t outputs, BufferPool* pool) {
  const int64_t columns = scales.shape[1];
  const Tensor first_rows = scales.Part(0, {std::min(scales.shape[0], outputs), columns});
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor sample, first_rows.CopiedInto(pool));
  const std::vector<float> values = sample.Floats();
  size_t filled = 1;
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] != 0) filled = std::max<size_t>(filled, i % columns + 1);
  }
  return static_cast<int>(filled);
}

// The padding hides the number of groups from the shapes, but AutoAWQ pads with zeros.
std::optional<int> FindGemvGroupSize(const ImportSite& site, const Tensor& scales) {
  const int inputs = site.slot.inputs;
  const int64_t columns = scales.shape[1];
  const int setting = site.config.group_size.value_or(0);
  const int stated = setting < 0 ? inputs : std::min(setting, inputs);
  const int stated_groups = stated == 0 ? 0 : CeilDiv(inputs, stated);
  BufferPool* pool = site.slot.buffers.get();
  // A few outputs can confirm the settings. Overruling them needs all outputs, since some may be
  // pruned.
  absl::StatusOr<int> filled = CountFilledGroups(scales, 16, pool);
  if (filled.ok() && *filled != stated_groups && *filled != columns) {
    filled = CountFilledGroups(scales, site.slot.outputs, pool);
  }
  if (!filled.ok()) return site.Refuse(filled.status());
  const auto is_padded_for = [&](int size) {
    return int64_t{8} * GemvZeroWords(inputs, size) == columns ||
           RoundUp(CeilDiv(inputs, size), 8) == columns;
  };
  // Two cases are ambiguous. If no column is empty, either the settings are wrong or the padding is
  // not zeros. And if the stated size leaves a short last group, equal groups, which AutoAWQ
  // writes, may have just as many scales.
  const bool may_be_padding =
      *filled == columns && stated_groups > 0 && stated_groups < columns && is_padded_for(stated);
  const bool may_be_equal =
      *filled == stated_groups && inputs % stated != 0 && inputs % stated_groups == 0;
  if (may_be_padding || may_be_equal) {
    return site.Refuse(
        "the settings give a group size of {}, but {} has scales for {} groups of its {} inputs; "
        "correct the group size there",
        setting, site.slot.module, *filled, inputs);
  }
  const std::optional<int> size = FindGroupSize(site, std::min(*filled, inputs));
  if (!size || is_padded_for(*size)) return size;
  return site.Refuse("cannot tell the group size of {}; set it in the quantization settings",
                     site.slot.module);
}

absl::StatusOr<Matrix> ReadAwqGemv(const MatrixSlot& slot, int group_size,
                                   const PackedTensors& stored) {
  BufferPool* pool = slot.buffers.get();
  SPILLWAY_ASSIGN_OR_RETURN(const PackedTensors tensors, stored.CopiedInto(pool));
  const size_t outputs = slot.outputs;
  const size_t groups = CeilDiv(slot.inputs, group_size);
  const std::shared_ptr<const uint32_t> zero_words = CodesFromRowStreams(tensors.zeros, pool);
  std::vector<float> zeros(groups * outputs);
  for (size_t group = 0; group < groups; ++group) {
    const uint32_t* row = zero_words.get() + group / 8 * outputs;
    for (size_t output = 0; output < outputs; ++output) {
      zeros[group * outputs + output] = static_cast<float>((row[output] >> (group % 8 * 4)) & 0xF);
    }
  }
  return Matrix(QuantizedMatrix{.outputs = slot.outputs,
                                .inputs = slot.inputs,
                                .bits = 4,
                                .group_size = group_size,
                                .codes = CodesFromRowStreams(tensors.codes, pool),
                                .scales = ByGroup(tensors.scales.Floats(), outputs, groups),
                                .zeros = std::move(zeros)});
}

}  // namespace

bool LooksLikeAwqGemv(const ImportSite& site) {
  // GPTQ has these shapes too, with groups of 8 and eight times as many inputs as outputs.
  if (site.config.method == "gptq" || site.Peek("g_idx") != nullptr) return false;
  return site.SizeOf("scales", 0) == site.slot.outputs &&
         site.SizeOf("qweight", 0) == site.slot.outputs &&
         site.SizeOf("qweight", 1) == CeilDiv(site.slot.inputs, 8);
}

std::optional<StoredMatrix> ImportAwqGemv(const ImportSite& site) {
  const MatrixSlot& slot = site.slot;
  const int64_t width = std::max<int64_t>(1, CeilDiv(site.SizeOf("scales", 1), 8));
  const std::optional<PackedTensors> stored = PackedTensors::IfAllFound(
      {site.lookup.Words(site.Name("qweight"), {slot.outputs, CeilDiv(slot.inputs, 8)}),
       site.lookup.Words(site.Name("qzeros"), {slot.outputs, width}),
       site.lookup.Floats(site.Name("scales"), {slot.outputs, 8 * width})});
  if (!stored) return std::nullopt;
  const std::optional<int> group_size = FindGemvGroupSize(site, stored->scales);
  if (!group_size) return std::nullopt;
  const MatrixFormat format{
      .name = "AWQ GEMV", .bits = 4, .group_size = *group_size == slot.inputs ? -1 : *group_size};
  return StoredMatrix{format, [slot, size = *group_size, tensors = *stored] {
                        return ReadAwqGemv(slot, size, tensors);
                      }};
}

}  // namespace spillway
