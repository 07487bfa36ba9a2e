#pragma once

// How a strip of a TiledMatrix holds a block format: 32 rows by 128 inputs, or by 64 if the codes
// are bytes. Lanes, words, pairs and chunks are as tiled_matrix.h defines them.
//
// Codes, except in grids. Bytes lie exactly as the 8-bit fields of tiled_matrix.h do. Narrower
// codes are cut into planes of 4, 2 and 1 bits, as many as their width needs, and the first plane
// has their lowest bits. A lane's part of a chunk is four words of 4-bit fields, F0 to F3, laid out
// as in tiled_matrix.h. Each plane is [chunk][lane], and stores
//   4 bits: F0, F1, F2, F3        2 bits: F0 | F1 << 2, F2 | F3 << 2
//   1 bit: F0 | F1 << 1 | F2 << 2 | F3 << 3
// Two kinds of code are rearranged for the GPU's sake. An E2M1 code has its sign in its lowest bit.
// In the other tables, a word's pair i is its byte i, with the first input in the low nibble.
//
// Grids. In a chunk, lane l has the run of 8 inputs from l % 4 * 8 in each row i * 8 + l / 4, for i
// from 0 to 3. A run is one code, or two: its parts.
//   Low 8 bits of codes: words [chunk][part][lane], with row i in byte i.
//   Higher bits: 16-bit planes [bit][part][lane], with row i in bit i % 2 * 8 + i / 2 * 4 + chunk.
//     The top bit of IQ1_S, which a group shares, is instead the fourth bit of its scale's field.
//   Signs: words [chunk][lane]. Row i's input j is bit 7 - 2 * i - j / 4 of byte j % 4. With seven
//     sign bits, those under kParityMask follow from the rest and are not stored. The last chunk
//     then keeps only its upper 16 bits, and the others' spare bits hold its lower ones, which are
//     spare0 << 1 | spare1 << 8 | spare2 << 9.
//
// Scales follow the codes, in planes that have 16 bits for each row. Float16 scales take a plane
// for each group, and their mins follow. Otherwise the super-scale and the super-min take a plane
// each, if there are any. The scales' fields and then the mins' form a bit stream, lowest first,
// that fills further planes. If its bytes are odd in number, its last plane has 8 bits for a row.
//
// Only the 4-bit plane of codes comes after the scales, so that a tile's last strip can end after
// the chunks that it needs.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/sizes.h"
#include "kernels/api/blocks/block_math.h"

namespace spillway {

inline constexpr int kPlaneBytes = 64;  // 16 bits for each row or lane
inline constexpr uint32_t kParityMask = 0x55;

// The sizes of a strip's sections, and their offsets from its start.
struct BlockStrip {
  constexpr BlockStrip() = default;
  constexpr explicit BlockStrip(const BlockEncoding& block)
      : encoding(block),
        inputs(block.bits == 8 && !block.is_grid() ? 64 : 128),
        groups(std::max(1, inputs / block.group_inputs)),
        field_bits(block.scale_bits + (block.codes == CodeKind::kIq1S ? 1 : 0)) {
    if (block.is_grid()) {
      parts = kSignRunInputs / block.code_inputs();
      high_bits = block.bits - (block.codes == CodeKind::kIq1S ? 9 : 8);
      high_planes = parts * 512;
      signs = high_planes + high_bits * parts * kPlaneBytes;
      scales = signs + block.sign_bits() * kPlaneBytes;
    } else {
      one_bit_plane = (block.bits & 2) * 512;
      scales = inputs * (block.bits & ~4) * 4;
    }
    const int streams = block.has_mins ? 2 : 1;
    fields = scales + (block.has_super_scales() ? streams * kPlaneBytes : 0);
    field_bytes = CeilDiv(streams * groups * field_bits, 8);
    four_bit_plane = fields + field_bytes * kPlaneBytes / 2;
    bytes = four_bit_plane + (block.is_grid() ? 0 : (block.bits & 4) * 512);
  }

  bool operator==(const BlockStrip&) const = default;

  BlockEncoding encoding;
  int inputs = 0;
  int groups = 0;
  int field_bits = 0;

  int one_bit_plane = 0;
  int four_bit_plane = 0;  // where the scales end

  int parts = 0;
  int high_bits = 0;
  int high_planes = 0;
  int signs = 0;

  int scales = 0;       // the super-scales, where there are any
  int fields = 0;       // the bit stream; float16 scales count as fields of 16 bits
  int field_bytes = 0;  // of one row
  int bytes = 0;
};

// Reads single weights from a strip. It is slow, and defines the layout that the kernels follow.
class BlockStripView {
 public:
  constexpr BlockStripView(const BlockStrip& layout, const std::byte* strip)
      : layout_(layout), strip_(strip) {}

  [[nodiscard]] constexpr BlockFields FieldsOf(int row, int input) const {
    const BlockEncoding& encoding = layout_.encoding;
    const int group = input / encoding.group_inputs;
    BlockFields fields = {.scale = Field(row, group)};
    if (encoding.has_mins) fields.min = Field(row, layout_.groups + group);
    if (encoding.has_super_scales()) {
      fields.super_scale = Load(layout_.scales + 2 * row, 2);
      if (encoding.has_mins) fields.super_min = Load(layout_.scales + kPlaneBytes + 2 * row, 2);
    }
    fields.code = encoding.is_grid() ? GridCode(row, input) : Code(row, input);
    if (encoding.sign_bits() > 0) fields.negative = IsNegative(row, input);
    if (encoding.codes == CodeKind::kIq1S) {
      fields.code |= fields.scale >> 3 << 11;
      fields.scale &= 7;
    }
    return fields;
  }

 private:
  [[nodiscard]] constexpr uint32_t Load(int offset, int bytes) const {
    uint32_t value = 0;
    for (int i = 0; i < bytes; ++i) value |= static_cast<uint32_t>(strip_[offset + i]) << (8 * i);
    return value;
  }

  [[nodiscard]] constexpr uint32_t Field(int row, int index) const {
    const int first_bit = index * layout_.field_bits;
    uint32_t value = 0;
    for (int i = 0, byte = first_bit / 8; i < 2 && byte < layout_.field_bytes; ++i, ++byte) {
      const int in_plane = (byte | 1) == layout_.field_bytes ? row : 2 * row + byte % 2;
      value |= Load(layout_.fields + byte / 2 * kPlaneBytes + in_plane, 1) << (8 * i);
    }
    return value >> first_bit % 8 & ((1U << layout_.field_bits) - 1);
  }

  [[nodiscard]] constexpr uint32_t Code(int row, int input) const {
    const BlockEncoding& encoding = layout_.encoding;
    const int lane = row % 8 * 4 + input % 8 / 2;
    const int pair = input / 8 % 2 * 2 + row / 8 % 2;
    if (encoding.bits == 8) {
      const int word = row / 16 * 2 + pair / 2;
      return Load((input / 16 * 32 + lane) * 16 + word * 4 + input % 2 * 2 + pair % 2, 1);
    }
    const int slot = input / 32 * 32 + lane;
    const int word = input / 16 % 2 * 2 + row / 16;
    const bool by_bytes = encoding.is_table() && encoding.codes != CodeKind::kE2M1;
    const int shift = by_bytes ? pair * 8 + input % 2 * 4 : pair * 4 + input % 2 * 16;
    uint32_t code = 0;
    if ((encoding.bits & 4) != 0)
      code = Load(layout_.four_bit_plane + slot * 16 + word * 4, 4) >> shift & 15;
    if ((encoding.bits & 2) != 0) {
      const uint32_t fields = Load(slot * 8 + word / 2 * 4, 4);
      code |= (fields >> (shift + word % 2 * 2) & 3) << (encoding.bits & 4);
    }
    if ((encoding.bits & 1) != 0) {
      code |= (Load(layout_.one_bit_plane + slot * 4, 4) >> (shift + word) & 1)
              << (encoding.bits & 6);
    }
    return encoding.codes == CodeKind::kE2M1 ? code >> 1 | (code & 1) << 3 : code;
  }

  static constexpr int RunLane(int row, int input) { return row % 8 * 4 + input % 32 / 8; }

  [[nodiscard]] constexpr uint32_t GridCode(int row, int input) const {
    const int lane = RunLane(row, input);
    const int part = input % 8 * layout_.parts / 8;
    uint32_t code = Load(((input / 32 * layout_.parts + part) * 32 + lane) * 4 + row / 8, 1);
    for (int bit = 0; bit < layout_.high_bits; ++bit) {
      const uint32_t plane =
          Load(layout_.high_planes + (bit * layout_.parts + part) * kPlaneBytes + 2 * lane, 2);
      code |= (plane >> (row / 8 % 2 * 8 + row / 16 * 4 + input / 32) & 1) << (8 + bit);
    }
    return code;
  }

  [[nodiscard]] constexpr bool IsNegative(int row, int input) const {
    const int lane = RunLane(row, input);
    const auto stored = [&](int chunk) { return Load(layout_.signs + (chunk * 32 + lane) * 4, 4); };
    const bool has_parity = layout_.encoding.sign_bits() == 7;
    uint32_t word = 0;
    if (has_parity && input / 32 == 3) {
      word = Load(layout_.signs + 3 * 128 + 2 * lane, 2) << 16 | (stored(0) & kParityMask) << 1 |
             (stored(1) & kParityMask) << 8 | (stored(2) & kParityMask) << 9;
    } else {
      word = stored(input / 32);
    }
    const auto sign = [&](int j) {
      return (word >> (j % 4 * 8 + 7 - row / 8 * 2 - j / 4) & 1) != 0;
    };
    if (!has_parity || input % 8 != 4) return sign(input % 8);
    bool odd = false;
    for (int j = 0; j < 8; ++j) odd ^= j != 4 && sign(j);
    return odd;
  }

  const BlockStrip& layout_;
  const std::byte* strip_;
};

}  // namespace spillway
