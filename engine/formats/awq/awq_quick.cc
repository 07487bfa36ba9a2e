// QUICK's arrangement of 4-bit AWQ for tensor cores:
//   qweight [inputs / 4][outputs / 2]  4 * outputs words for each 32 inputs, in blocks of 32 words
//   qzeros  [groups][outputs / 4]      the low half of a word has four outputs
//   scales  [groups][2 * outputs]      each twice
// A block holds eight outputs that lie 8 apart. Blocks, zeros and scales all come in one order.

#include <array>

#include "engine/formats/grouping.h"
#include "engine/formats/importers.h"
#include "engine/formats/repacking.h"

namespace spillway {
namespace {

constexpr size_t kQuickInputs = 32;
constexpr size_t kQuickOutputs = 128;
constexpr size_t kQuickBlockWords = 32;

// The place of an output in that order. Its block is the place over 8.
size_t QuickPlaceOf(size_t output, size_t outputs) {
  return outputs / 2 * (output / 64 % 2) + outputs / 4 * (output / 4 % 2) + 32 * (output / 128) +
         8 * (output % 4) + output / 8 % 8;
}

// With k the input and n the output within the block, a code is in word
// 8 * (k % 8 / 2) + 4 * (k / 16) + n / 2, at nibble 4 * (k % 2) + 2 * (n % 2) + k / 8 % 2.
void UnpackQuickBlock(const uint32_t* __restrict block, uint32_t* __restrict codes,
                      size_t outputs) {
  constexpr size_t kLanes = 8;
  for (size_t nibble = 0; nibble < 4; ++nibble) {
    std::array<uint32_t, kLanes> words{};
    for (size_t pair = 0; pair < 4; ++pair) {
      for (size_t lane = 0; lane < kLanes; ++lane) {
        const uint32_t two = (block[pair * kLanes + lane] >> (4 * nibble)) & 0x000F000F;
        words[lane] |= ((two | two >> 12) & 0xFF) << (8 * pair);
      }
    }
    for (size_t lane = 0; lane < kLanes; ++lane) {
      codes[(lane / 4 * 2 + nibble % 2) * outputs + lane % 4 * 16 + nibble / 2 * 8] = words[lane];
    }
  }
}

std::shared_ptr<const uint32_t> UnpackQuickCodes(const Tensor& qweight, size_t outputs,
                                                 BufferPool* pool) {
  const std::shared_ptr<const uint32_t> words = qweight.Words();
  const size_t count = qweight.bytes / sizeof(uint32_t);
  std::shared_ptr<uint32_t> codes = NewWords(pool, count);
  for (size_t band = 0; band < count; band += 4 * outputs) {
    for (size_t run = 0; run < outputs; run += 64) {
      for (size_t first = run; first < run + 8; ++first) {
        const size_t block = QuickPlaceOf(first, outputs) / 8;
        UnpackQuickBlock(words.get() + band + block * kQuickBlockWords, codes.get() + band + first,
                         outputs);
      }
    }
  }
  return codes;
}

absl::StatusOr<Matrix> ReadAwqQuick(const MatrixSlot& slot, int group_size,
                                    const PackedTensors& stored) {
  BufferPool* pool = slot.buffers.get();
  SPILLWAY_ASSIGN_OR_RETURN(const PackedTensors tensors, stored.CopiedInto(pool));
  const size_t outputs = slot.outputs;
  const std::vector<float> doubled_scales = tensors.scales.Floats();
  const std::shared_ptr<const uint32_t> zero_words = tensors.zeros.Words();
  const size_t count = doubled_scales.size() / 2;
  QuantizedMatrix matrix{.outputs = slot.outputs,
                         .inputs = slot.inputs,
                         .bits = 4,
                         .group_size = group_size,
                         .codes = UnpackQuickCodes(tensors.codes, outputs, pool),
                         .scales = std::vector<float>(count),
                         .zeros = std::vector<float>(count)};
  for (size_t row = 0; row < count; row += outputs) {
    for (size_t output = 0; output < outputs; ++output) {
      const size_t place = row + QuickPlaceOf(output, outputs);
      matrix.scales[row + output] = doubled_scales[2 * place];
      matrix.zeros[row + output] =
          static_cast<float>((zero_words.get()[place / 4] >> (place % 4 * 4)) & 0xF);
    }
  }
  return Matrix(std::move(matrix));
}

}  // namespace

bool LooksLikeAwqQuick(const ImportSite& site) {
  const int64_t packed_width = site.SizeOf("qweight", 1);
  return packed_width > 0 && site.SizeOf("scales", 1) / 4 == packed_width;
}

std::optional<StoredMatrix> ImportAwqQuick(const ImportSite& site) {
  const MatrixSlot& slot = site.slot;
  if (slot.outputs % kQuickOutputs != 0 || slot.inputs % kQuickInputs != 0) {
    return site.Refuse(
        "QUICK cannot hold the {} by {} weights of {}; use the config.json of these weights",
        slot.outputs, slot.inputs, slot.module);
  }
  const int groups = CountGroups(site, site.SizeOf("scales", 0));
  const std::optional<PackedTensors> stored = PackedTensors::IfAllFound(
      {site.lookup.Words(site.Name("qweight"), {slot.inputs / 4, slot.outputs / 2}),
       site.lookup.Words(site.Name("qzeros"), {groups, slot.outputs / 4}),
       site.lookup.Floats(site.Name("scales"), {groups, int64_t{2} * slot.outputs})});
  if (!stored) return std::nullopt;
  const std::optional<int> group_size = FindGroupSize(site, groups);
  if (!group_size) return std::nullopt;
  const MatrixFormat format{
      .name = "AWQ QUICK", .bits = 4, .group_size = groups == 1 ? -1 : *group_size};
  return StoredMatrix{format, [slot, size = *group_size, tensors = *stored] {
                        return ReadAwqQuick(slot, size, tensors);
                      }};
}

}  // namespace spillway
