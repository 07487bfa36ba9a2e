// AWQ's GEMM layout, of 4 bits:
//   qweight [inputs][outputs / 8]  a word holds eight outputs, in the order of kAwqOutputs
//   qzeros  [groups][outputs / 8]  the same
//   scales  [groups][outputs]
// AutoRound also writes 5 to 7 bits, with the same order of outputs in each row's bit stream.

#include <algorithm>

#include "base/sizes.h"
#include "engine/formats/awq/awq_nibbles.h"
#include "engine/formats/grouping.h"
#include "engine/formats/importers.h"
#include "engine/formats/repacking.h"
#include "engine/formats/scaled/odd_widths.h"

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

size_t AwqOutputAt(size_t field) {
  return field / kNibbles * kNibbles + kAwqOutputs[field % kNibbles];
}

std::shared_ptr<const uint32_t> TransposeAwqStreams(const Tensor& qweight, int bits,
                                                    BufferPool* pool) {
  const size_t inputs = qweight.shape[0];
  const size_t row_words = qweight.shape[1];
  const size_t outputs = row_words * 32 / bits;
  const std::shared_ptr<const uint32_t> words = qweight.Words();
  const size_t count = CeilDiv<size_t>(inputs * bits, 32) * outputs;
  std::shared_ptr<uint32_t> codes = NewWords(pool, count);
  std::fill_n(codes.get(), count, 0);
  for (size_t input = 0; input < inputs; ++input) {
    uint32_t* row = codes.get() + input * bits / 32 * outputs;
    const size_t shift = input * bits % 32;
    for (size_t field = 0; field < outputs; ++field) {
      const uint32_t code = FieldOfStream(words.get() + input * row_words, 1, bits, field);
      row[AwqOutputAt(field)] |= code << shift;
      if (shift + bits > 32) row[outputs + AwqOutputAt(field)] = code >> (32 - shift);
    }
  }
  return codes;
}

std::vector<float> UnpackAwqZeros(const Tensor& qzeros, int bits) {
  const std::shared_ptr<const uint32_t> words = qzeros.Words();
  std::vector<float> zeros(qzeros.bytes * 8 / bits);
  for (size_t field = 0; field < zeros.size(); ++field) {
    zeros[AwqOutputAt(field)] = static_cast<float>(FieldOfStream(words.get(), 1, bits, field));
  }
  return zeros;
}

int FindAwqBits(const ImportSite& site) {
  const MatrixSlot& slot = site.slot;
  if (!site.config.packs_any_width || site.SizeOf("qweight", 0) != slot.inputs) return 4;
  for (int bits = 5; bits <= 7 && slot.outputs % 32 == 0; ++bits) {
    if (site.SizeOf("qweight", 1) == slot.outputs / 32 * bits) return bits;
  }
  return 4;
}

absl::StatusOr<Matrix> ReadAwq(const MatrixSlot& slot, int bits, int group_size,
                               const PackedTensors& stored) {
  BufferPool* pool = slot.buffers.get();
  SPILLWAY_ASSIGN_OR_RETURN(const PackedTensors tensors, stored.CopiedInto(pool));
  return Matrix(QuantizedMatrix{.outputs = slot.outputs,
                                .inputs = slot.inputs,
                                .bits = bits,
                                .group_size = group_size,
                                .codes = bits == 4 ? TransposeAwqCodes(tensors.codes, pool)
                                                   : TransposeAwqStreams(tensors.codes, bits, pool),
                                .scales = tensors.scales.Floats(),
                                .zeros = UnpackAwqZeros(tensors.zeros, bits)});
}

}  // namespace

bool LooksLikeAwqGemm(const ImportSite& site) {
  if (FindAwqBits(site) != 4) return true;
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
  const int bits = FindAwqBits(site);
  const int row_words = slot.outputs / kNibbles * bits / 4;
  const std::optional<PackedTensors> stored =
      PackedTensors::IfAllFound({site.lookup.Words(site.Name("qweight"), {slot.inputs, row_words}),
                                 site.lookup.Words(site.Name("qzeros"), {groups, row_words}),
                                 site.lookup.Floats(site.Name("scales"), {groups, slot.outputs})});
  if (!stored) return std::nullopt;
  const std::optional<int> group_size = FindGroupSize(site, groups);
  if (!group_size) return std::nullopt;

  auto read = [slot, bits, size = *group_size, tensors = *stored] {
    return ReadAwq(slot, bits, size, tensors);
  };
  const MatrixFormat format{
      .name = "AWQ", .bits = bits, .group_size = groups == 1 ? -1 : *group_size};
  return KeepOddWidth({format, std::move(read)}, slot, /*symmetric=*/false);
}

}  // namespace spillway
