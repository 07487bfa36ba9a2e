#pragma once

// Block formats share kernels by kind. What differs within a kind is data, which the host prepares.

#include <array>
#include <cstdint>

#include "kernels/api/tiled_matrix.h"
#include "kernels/cuda/launch_context.h"

namespace spillway::cuda {

enum class BlockKind : uint8_t {
  kNarrow,       // integers of 1 to 3 bits
  kNibbles,      // of 4
  kWide,         // of 5 to 7
  kSixBitsFine,  // of 6, in groups of 16
  kBytes,
  kFp4,
  kFp8,
  kTable,
  kGrid,
};
inline constexpr int kBlockKinds = static_cast<int>(BlockKind::kGrid) + 1;

constexpr BlockKind KindOf(const BlockEncoding& encoding) {
  if (encoding.is_grid()) return BlockKind::kGrid;
  if (encoding.codes == CodeKind::kE2M1) return BlockKind::kFp4;
  if (encoding.codes == CodeKind::kE4M3) return BlockKind::kFp8;
  if (encoding.is_table()) return BlockKind::kTable;
  if (encoding.bits < 4) return BlockKind::kNarrow;
  if (encoding.bits == 4) return BlockKind::kNibbles;
  if (encoding.bits == 8) return BlockKind::kBytes;
  return encoding.group_inputs == kStepInputs ? BlockKind::kSixBitsFine : BlockKind::kWide;
}

constexpr bool IsInteger(BlockKind kind) { return kind <= BlockKind::kBytes; }

// Whether the kind's kernels take groups of 16 inputs.
constexpr bool MayHaveFineGroups(BlockKind kind) {
  return kind == BlockKind::kNarrow || kind == BlockKind::kSixBitsFine || kind == BlockKind::kFp4 ||
         kind == BlockKind::kGrid;
}

// Each kind adds to the build's time and size, so only the most used have kernels with wgmma.
constexpr bool HasSm90Kernels(BlockKind kind) {
  return kind == BlockKind::kNibbles || kind == BlockKind::kSixBitsFine ||
         kind == BlockKind::kFp4 || kind == BlockKind::kFp8;
}

// Grids of up to this many entries are copied to shared memory. Larger ones stay in the L1 cache.
inline constexpr int kStagedGridEntries = 1024;

// The static shared memory that the matrix's kernels have beyond that of the others.
constexpr int StagedGridBytes(const TiledMatrix& matrix) {
  return matrix.encoding.block.encoding.is_grid() ? kStagedGridEntries * sizeof(uint64_t) : 0;
}

// One formula for every kind of sub-scale. The field times `place`, plus `base`, gives the bits of
// a float x, and the sub-scale is x * gain + bias.
struct FieldFormula {
  constexpr FieldFormula() = default;
  constexpr explicit FieldFormula(const BlockEncoding& encoding)
      : mask((1U << encoding.scale_bits) - 1) {
    if (encoding.scales == ScaleKind::kE8M0) {
      place = 1 << 23;
    } else if (encoding.scales == ScaleKind::kE4M3) {
      place = 1 << 20;
      gain = 0x1p112F;
    } else {
      // For these integer kinds, x is 256 plus the field.
      place = 1 << 15;
      base = 0x43800000;
      const int zero = encoding.scales == ScaleKind::kCentred ? 1 << (encoding.scale_bits - 1) : 0;
      gain = encoding.scales == ScaleKind::kOdd ? 2 : 1;
      bias = encoding.scales == ScaleKind::kOdd ? -511 : -static_cast<float>(256 + zero);
    }
  }

  uint32_t mask = 0;
  uint32_t place = 0;
  uint32_t base = 0;
  float gain = 1;
  float bias = 0;
};

struct BlockTables {
  FieldFormula formula;
  // The low and the high bytes of a codebook's values as 16-bit numbers, for lookups with prmt.
  // For a grid, they are the sizes in units and the signs.
  std::array<uint32_t, 4> low_bytes = {};
  std::array<uint32_t, 4> high_bytes = {};
  const uint32_t* grid = nullptr;
  int grid_entries = 0;
  float unit = 0;
};

// Empty unless the matrix is in a block format.
BlockTables BlockTablesFor(const LaunchContext& context, const TiledMatrix& matrix);

}  // namespace spillway::cuda
