#include "engine/formats/hqq/hqq_codes.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "base/sizes.h"
#include "engine/formats/repacking.h"

namespace spillway {
namespace {

template <typename Element>
void ExtractFields(const std::byte* __restrict packed, size_t count, int shift, uint8_t mask,
                   uint8_t* __restrict codes) {
  for (size_t i = 0; i < count; ++i) {
    Element element = 0;
    std::memcpy(&element, packed + i * sizeof(Element), sizeof(Element));
    codes[i] = (element >> (shift & (8 * sizeof(Element) - 1))) & mask;
  }
}

// Extracts `count` codes from flat index `first` on, a byte for each. They may lie in several
// slabs.
void ExtractCodes(const Tensor& packed, const HqqPacking& packing, size_t first, size_t count,
                  uint8_t* codes) {
  const size_t slab_size = packed.bytes / packing.element_bytes();
  const auto mask = static_cast<uint8_t>((1U << packing.field_bits) - 1);
  const auto extract = packing.field_bits == 3 ? ExtractFields<uint32_t> : ExtractFields<uint8_t>;
  for (size_t done = 0; done < count;) {
    const auto slab = static_cast<int>((first + done) / slab_size);
    const size_t within = (first + done) % slab_size;
    const size_t run = std::min(count - done, slab_size - within);
    extract(packed.data.get() + within * packing.element_bytes(), run,
            packing.field_bits * (packing.slabs() - 1 - slab), mask, codes + done);
    done += run;
  }
}

// Closes the gaps between the eight codes in each word. Returns the bitwise OR of the original
// words.
uint64_t CompactCodes(std::span<uint64_t> words, int bits) {
  constexpr uint64_t kBytes = 0x00FF00FF00FF00FF;
  constexpr uint64_t kPairs = 0x0000FFFF0000FFFF;
  constexpr uint64_t kHalf = 0x00000000FFFFFFFF;
  const uint64_t gap = 8 - bits;
  uint64_t seen = 0;
  for (uint64_t& word : words) {
    seen |= word;
    word = (word & kBytes) | (word & ~kBytes) >> gap;
    word = (word & kPairs) | (word & ~kPairs) >> (2 * gap);
    word = (word & kHalf) | (word & ~kHalf) >> (4 * gap);
  }
  return seen;
}

// Joins the low `bits` bytes of each word. Writes up to a word past their end.
void JoinCodes(std::span<const uint64_t> words, size_t bits, void* stream) {
  for (size_t i = 0; i < words.size(); ++i) {
    std::memcpy(static_cast<std::byte*>(stream) + i * bits, &words[i], sizeof(uint64_t));
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<const uint32_t>> UnpackHqqCodes(const Tensor& packed,
                                                               const HqqPacking& packing,
                                                               const MatrixSlot& slot) {
  constexpr size_t kBandRows = 16;  // their words fill a cache line of each row of codes
  const size_t outputs = slot.outputs;
  const size_t inputs = slot.inputs;
  const size_t row_words = CeilDiv(inputs * packing.bits, 32);
  const size_t stride = row_words + 16;  // room for the overshoot, and other cache sets
  std::shared_ptr<uint32_t> codes = NewWords(slot.buffers.get(), row_words * outputs);
  std::vector<uint64_t> row(CeilDiv(inputs, 8));
  std::vector<uint32_t> band(kBandRows * stride);
  uint64_t seen = 0;
  for (size_t first = 0; first < outputs; first += kBandRows) {
    const size_t rows = std::min(kBandRows, outputs - first);
    for (size_t i = 0; i < rows; ++i) {
      row.back() = 0;
      ExtractCodes(packed, packing, (first + i) * inputs, inputs,
                   reinterpret_cast<uint8_t*>(row.data()));
      seen |= CompactCodes(row, packing.bits);
      JoinCodes(row, packing.bits, &band[i * stride]);
    }
    TransposeRows({band.data(), rows, row_words, stride}, codes.get() + first, outputs);
  }
  if ((seen & ~(((1U << packing.bits) - 1) * uint64_t{0x0101010101010101})) != 0) {
    return InvalidArgument("{}.W_q has codes of more than its {} bits; quantize the model again",
                           slot.module, packing.bits);
  }
  return std::shared_ptr<const uint32_t>(std::move(codes));
}

}  // namespace spillway
