// AWQ's GEMM layout, always 4 bits:
//   qweight [inputs][outputs / 8]  a word holds eight outputs, in the order of kAwqOutputs
//   qzeros  [groups][outputs / 8]  the same
//   scales  [groups][outputs]

#include "base/sizes.h"
#include "engine/formats/awq/awq_nibbles.h"
#include "engine/formats/grouping.h"
#include "engine/formats/importers.h"
#include "engine/formats/repacking.h"

namespace spillway {
namespace {

// Turns eight rows of qweight into one row of canonical codes.
void TransposeEightInputs(const uint32_t* __restrict rows, size_t row_words,
                          uint32_t* __restrict codes) {
  for (size_t column = 0; column < row_words; ++column) {
    NibbleSquare words{};
    for (int row = 0; row < kNibbles; ++row) words[row] = rows[row * row_words + column];
    TransposeNibbles(words);
    for (int nibble = 0; nibble < kNibbles; ++nibble) {
      codes[column * kNibbles + kAwqOutputs[nibble]] = words[nibble];
    }
  }
}

std::shared_ptr<const uint32_t> TransposeAwqCodes(const Tensor& qweight, BufferPool* pool) {
  const size_t inputs = qweight.shape[0];
  const size_t row_words = qweight.shape[1];
  const size_t outputs = row_words * kNibbles;
  const std::shared_ptr<const uint32_t> words = qweight.Words();
  const size_t count = CeilDiv(inputs, kNibbles) * outputs;
  std::shared_ptr<uint32_t> codes = NewWords(pool, count);
  const size_t whole_rows = inputs / kNibbles;
  for (size_t row = 0; row < whole_rows; ++row) {
    TransposeEightInputs(words.get() + row * outputs, row_words, codes.get() + row * outputs);
  }
  if (inputs % kNibbles != 0) {
    std::vector<uint32_t> padded(words.get() + whole_rows * outputs,
                                 words.get() + inputs * row_words);
    padded.resize(outputs);
    TransposeEightInputs(padded.data(), row_words, codes.get() + whole_rows * outputs);
  }
  return codes;
}

std::vector<float> UnpackAwqZeros(const Tensor& qzeros) {
  const std::shared_ptr<const uint32_t> words = qzeros.Words();
  const size_t count = qzeros.bytes / sizeof(uint32_t);
  std::vector<float> zeros(count * kNibbles);
  for (size_t i = 0; i < count; ++i) {
    for (int nibble = 0; nibble < kNibbles; ++nibble) {
      zeros[i * kNibbles + kAwqOutputs[nibble]] =
          static_cast<float>((words.get()[i] >> (4 * nibble)) & 0xF);
    }
  }
  return zeros;
}

absl::StatusOr<Matrix> ReadAwq(const MatrixSlot& slot, int group_size,
                               const PackedTensors& stored) {
  BufferPool* pool = slot.buffers.get();
  SPILLWAY_ASSIGN_OR_RETURN(const PackedTensors tensors, stored.CopiedInto(pool));
  return Matrix(QuantizedMatrix{.outputs = slot.outputs,
                                .inputs = slot.inputs,
                                .bits = 4,
                                .group_size = group_size,
                                .codes = TransposeAwqCodes(tensors.codes, pool),
                                .scales = tensors.scales.Floats(),
                                .zeros = UnpackAwqZeros(tensors.zeros)});
}

}  // namespace

bool LooksLikeAwqGemm(const ImportSite& site) {
  const int64_t packed_width = site.SizeOf("qweight", 1);
  const int64_t outputs = site.SizeOf("scales", 1);
  if (packed_width > 0 && outputs > 0) return packed_width == outputs / kNibbles;
  return site.config.method == "awq" && LooksLikeGptq(site);  // the names are the same
}

std::optional<StoredMatrix> ImportAwqGemm(const ImportSite& site) {
  const MatrixSlot& slot = site.slot;
  if (slot.outputs % kNibbles != 0) {
    return site.Refuse("AWQ cannot hold the {} outputs of {}; use the config.json of these weights",
                       slot.outputs, slot.module);
  }
  const int groups = CountGroups(site, site.SizeOf("scales", 0));
  const int row_words = slot.outputs / kNibbles;
  const std::optional<PackedTensors> stored =
      PackedTensors::IfAllFound({site.lookup.Words(site.Name("qweight"), {slot.inputs, row_words}),
                                 site.lookup.Words(site.Name("qzeros"), {groups, row_words}),
                                 site.lookup.Floats(site.Name("scales"), {groups, slot.outputs})});
  if (!stored) return std::nullopt;
  const std::optional<int> group_size = FindGroupSize(site, groups);
  if (!group_size) return std::nullopt;

  auto read = [slot, size = *group_size, tensors = *stored] {
    return ReadAwq(slot, size, tensors);
  };
  const MatrixFormat format{.name = "AWQ", .bits = 4, .group_size = groups == 1 ? -1 : *group_size};
  return StoredMatrix{format, std::move(read)};
}

}  // namespace spillway
