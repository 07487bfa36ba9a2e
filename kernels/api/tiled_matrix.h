#pragma once

#include <cstddef>
#include <cstdint>

#include "base/sizes.h"
#include "kernels/api/blocks/block_strip.h"
#include "kernels/api/dtype.h"

namespace spillway {

// The units of a TiledMatrix:
//   tile:  32 rows (outputs) of the matrix
//   strip: a tile's weights for 128, 64 or 32 inputs, at up to 4, 8 or 16 bits
//   piece: 16 bytes of a strip for each of a warp's 32 lanes, which is one coalesced load
//   step:  the 16 inputs of one tensor-core instruction; a chunk is two steps
//   scale set: a scale and an offset for each row of a tile
inline constexpr int kTileOutputs = 32;
inline constexpr int kChunkInputs = 32;
inline constexpr int kStepInputs = 16;
inline constexpr int kPieceBytes = 512;
inline constexpr int kStripCodeBytes = 4 * kPieceBytes;  // at 4 bits and more
inline constexpr int kScaleSetBytes = kTileOutputs * 4;

struct TileEncoding {
  int bits = 4;  // 1 to 4, 8 (which holds 5 to 7 in its middle), or 16 for dense values
  // The inputs that one scale set serves: a power of two from 16 to strip_inputs().
  int set_inputs = 128;
  // If not 0, each group is this many outputs, a multiple of 16. There must be an even number of
  // groups, all full, and set_inputs must be 16.
  int output_group = 0;
  // For a block format, this is the whole layout of a strip, whatever the matrix's dtype. `bits`
  // then only gives the strip's inputs.
  BlockStrip block;

  bool operator==(const TileEncoding&) const = default;

  [[nodiscard]] constexpr bool is_block() const { return block.bytes != 0; }
};

constexpr TileEncoding TileEncodingOf(const BlockEncoding& encoding) {
  const BlockStrip strip(encoding);
  return {512 / strip.inputs, strip.inputs / strip.groups, 0, strip};
}

// Weights as tensor cores consume them, with inputs sorted by group and padded to whole strips.
// A weight is (code - 2^(bits - 1)) * scale + offset, with scale and offset in `dtype`. Block
// formats have strips of their own, which blocks/block_strip.h describes.
//
// Codes. A tile of 32 rows is a run of strips. A strip has sixteen words for each of 32 lanes, in
// four pieces: word w of lane l is at byte (w / 4 * 32 + l) * 16 + w % 4 * 4. A word holds
// 16 / field_bits pairs of adjacent inputs; its pair i has the first at bit i * field_bits and the
// second 16 bits higher. A lane's pair p, counted through its words, belongs to
//   row p / 4 % 2 * 16 + p % 2 * 8 + l / 4, and input p / 8 * 16 + p / 2 % 2 * 8 + l % 4 * 2.
// Below 4 bits, the pieces P0 to P3 of 4-bit fields are folded, word by word, into `bits` pieces:
//   1 bit: P0 | P1 << 1 | P2 << 2 | P3 << 3
//   2 bits: P0 | P1 << 2, and P2 | P3 << 2
//   3 bits: Pi | (P3 >> i & 0x11111111) << 3, for i from 0 to 2
//
// Groups of inputs. Row r is output r, and a strip's scale sets follow its codes. In a set, word
// r % 8 * 4 + r / 8 has row r's scale in its low half and its offset in the high one.
//
// Groups of outputs. Rows take two groups at a time and alternate between them (see OutputOf).
// Their scale sets follow all strips: for each two groups, for each 16 inputs, one set. In it, with
// t = input % 8 / 2, the 16-bit value r % 2 * 32 + t * 8 + input % 16 / 8 * 2 + input % 2 is the
// scale, and the one 4 after it the offset.
struct TiledMatrix {
  std::byte* strips = nullptr;
  int outputs = 0;
  int inputs = 0;
  TileEncoding encoding;
  DType dtype = DType::kF16;
  const int32_t* gather = nullptr;  // the input order, if rows do not arrive in it

  [[nodiscard]] constexpr int field_bits() const { return encoding.bits < 4 ? 4 : encoding.bits; }
  [[nodiscard]] constexpr int strip_inputs() const { return 512 / field_bits(); }
  // For a block format, this is the whole strip.
  [[nodiscard]] constexpr int code_bytes() const {
    if (encoding.is_block()) return encoding.block.bytes;
    return encoding.bits < 4 ? encoding.bits * kPieceBytes : kStripCodeBytes;
  }
  // The scale sets in one strip.
  [[nodiscard]] constexpr int scale_sets() const {
    return encoding.bits == 16 ? 0 : strip_inputs() / encoding.set_inputs;
  }
  [[nodiscard]] constexpr int scale_bytes() const {
    return encoding.is_block() ? 0 : scale_sets() * kScaleSetBytes;
  }
  [[nodiscard]] constexpr int strip_bytes() const {
    return code_bytes() + (encoding.output_group == 0 ? scale_bytes() : 0);
  }
  [[nodiscard]] constexpr int strips_per_tile() const { return CeilDiv(inputs, strip_inputs()); }
  [[nodiscard]] constexpr int tiles() const { return CeilDiv(outputs, kTileOutputs); }

  // The bytes at the end of a tile's last strip that would hold only 4-bit codes of padding. The
  // next tile starts there, so the padding's weights are arbitrary. Its inputs are always zeros.
  [[nodiscard]] constexpr int overlap_bytes() const {
    if (encoding.block.bytes == encoding.block.four_bit_plane) return 0;
    return (strips_per_tile() * strip_inputs() - inputs) / kChunkInputs * kPieceBytes;
  }
  [[nodiscard]] constexpr size_t tile_bytes() const {
    return static_cast<size_t>(strips_per_tile()) * strip_bytes() - overlap_bytes();
  }
  [[nodiscard]] constexpr size_t offset(int tile, int strip) const {
    return tile * tile_bytes() + static_cast<size_t>(strip) * strip_bytes();
  }
  [[nodiscard]] constexpr size_t scales_offset(int tile, int strip) const {
    if (encoding.output_group == 0) return offset(tile, strip) + code_bytes();
    const size_t group_pair = tile * kTileOutputs / (2 * encoding.output_group);
    return offset(tiles(), 0) + (group_pair * strips_per_tile() + strip) * scale_bytes();
  }
  [[nodiscard]] constexpr size_t bytes() const {
    if (encoding.output_group != 0) return scales_offset(tiles(), 0);
    return outputs == 0 ? 0 : offset(tiles(), 0) + overlap_bytes();
  }

  // Output n is in group n % (outputs / output_group). Rows 2j and 2j + 1 are always an even
  // output and the next, so a gate and its up stay together.
  [[nodiscard]] constexpr int OutputOf(int row) const {
    const int size = encoding.output_group;
    if (size == 0) return row;
    return row % (2 * size) / 2 * (outputs / size) + row / (2 * size) * 2 + row % 2;
  }
};

// One weight of a matrix in a block format, whose strips start at `strips`.
constexpr float BlockTiledWeight(const TiledMatrix& matrix, const std::byte* strips,
                                 const Codebook& codebook, const uint32_t* grids, int output,
                                 int input) {
  const BlockStrip& layout = matrix.encoding.block;
  const BlockStripView strip(layout,
                             strips + matrix.offset(output / kTileOutputs, input / layout.inputs));
  return BlockWeight(layout.encoding, codebook, grids,
                     strip.FieldsOf(output % kTileOutputs, input % layout.inputs), input);
}

}  // namespace spillway
