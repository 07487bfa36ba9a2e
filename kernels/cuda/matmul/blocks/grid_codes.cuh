#pragma once

// The codes of grids, with the interface that block_codes.cuh describes.
//
// A lookup gives eight adjacent inputs of a row, where the tensor cores expect a lane to have four
// pairs that lie apart. The order of a chunk's inputs does not matter to a dot product, so the lane
// keeps its run, and the kernel loads the other operand in the same order. A lane's first step then
// has the first half of its run.

#include "kernels/cuda/matmul/blocks/block_codes.cuh"

namespace spillway::cuda {

class GridCodes {
 public:
  // The whole block calls this, and then __syncthreads, before it decodes any strip.
  __device__ static void StageGrid(const BlockTables& tables) {
    if (tables.grid_entries > kStagedGridEntries) return;
#pragma unroll 2
    for (int i = threadIdx.x; i < tables.grid_entries / 4; i += blockDim.x)
      reinterpret_cast<uint4*>(StagedGrid())[i] =
          __ldg(reinterpret_cast<const uint4*>(tables.grid) + i);
  }

  __device__ GridCodes(const Operands& operands, const std::byte* strip)
      : tables_(operands.tables) {
    const BlockStrip& layout = operands.matrix.encoding.block;
    // Apart, so that each lookup knows which memory it reads.
    if (tables_.grid_entries > kStagedGridEntries) {
      LookUp<0, true>(layout, strip, [&](uint32_t code) { return __ldg(tables_.grid + code); });
    } else {
      const auto staged = [](uint32_t code) { return StagedGrid()[code]; };
      LookUp<0, false>(layout, strip, staged);
      if (layout.parts == 2) LookUp<1, false>(layout, strip, staged);
    }
    if (layout.scales != layout.signs)
      LoadSigns(strip + layout.signs, layout.scales - layout.signs < kPieceBytes);
  }

  template <DType kType>
  __device__ void Pairs(uint32_t (&pairs)[16]) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = i / 2;
      const int step = i % 2;
      const uint32_t indices = entries_[row] >> (16 * step);
      const uint32_t low = Permute(tables_.low_bytes[0], tables_.low_bytes[1], indices);
      const uint32_t high = Permute(tables_.high_bytes[0], tables_.high_bytes[1], indices);
      const int first = 8 * step + row / 2 * 4 + row % 2;
      ZipPairs(low, high ^ (signs_[0] << i & 0x80808080), pairs[first], pairs[first + 2]);
    }
  }

  __device__ void Advance() {
    entries_.Advance();
    signs_.Advance();
  }

 private:
  static constexpr uint32_t kByteOnes = 0x01010101;

  __device__ static uint32_t* StagedGrid() {
    __shared__ __align__(16) uint32_t grid[kStagedGridEntries];
    return grid;
  }

  __device__ static uint32_t ShortAt(const std::byte* plane, int index) {
    return reinterpret_cast<const uint16_t*>(plane)[index];
  }

  // The top bit of IQ1_S's codes, for each chunk, in a byte for each row.
  __device__ static void LoadSharedBits(const std::byte* fields, uint32_t (&high)[4]) {
    const auto two_rows = [&](int first) {
      return Permute(ShortAt(fields, first + Lane() / 4), ShortAt(fields, first + 8 + Lane() / 4),
                     0x5140);
    };
    const uint32_t upper = two_rows(0);
    const uint32_t lower = two_rows(16);
#pragma unroll
    for (int chunk = 0; chunk < 4; ++chunk)
      high[chunk] =
          Permute(upper, lower, chunk < 2 ? 0x5410 : 0x7632) >> (chunk % 2 * 4 + 3) & kByteOnes;
  }

  template <int kPart, bool kLargeGrid, typename EntryOf>
  __device__ void LookUp(const BlockStrip& layout, const std::byte* strip, EntryOf entry_of) {
    uint32_t high[4] = {};
    if (kLargeGrid && layout.encoding.codes == CodeKind::kIq1S)
      LoadSharedBits(strip + layout.fields, high);
#pragma unroll 1
    for (int bit = layout.high_bits - 1; bit >= 0; --bit) {
      const uint32_t plane =
          ShortAt(strip + layout.high_planes + (bit * layout.parts + kPart) * kPlaneBytes, Lane());
      const uint32_t by_rows = plane | plane << 12;
#pragma unroll
      for (int chunk = 0; chunk < 4; ++chunk)
        high[chunk] = 2 * high[chunk] + (by_rows >> chunk & kByteOnes);
    }
#pragma unroll
    for (int chunk = 0; chunk < 4; ++chunk) {
      const uint32_t low = reinterpret_cast<const uint32_t*>(
          strip)[(chunk * layout.parts + kPart) * kWarpSize + Lane()];
#pragma unroll
      for (int row = 0; row < 4; ++row) {
        const uint32_t entry = entry_of(Permute(low, high[chunk], 0xCC40 + 0x1111 * row));
        uint32_t& held = entries_.words[4 * chunk + row];
        held = kPart == 0 ? entry : held + (entry << 16);
      }
    }
  }

  __device__ void LoadSigns(const std::byte* section, bool has_parity) {
    uint32_t(&words)[4] = signs_.words;
    const auto* stored = reinterpret_cast<const uint32_t*>(section) + Lane();
#pragma unroll
    for (int chunk = 0; chunk < 3; ++chunk) words[chunk] = stored[chunk * kWarpSize];
    if (!has_parity) {
      words[3] = stored[3 * kWarpSize];
      return;
    }
    words[3] = ShortAt(section + 3 * 128, Lane()) * 0x10000 + (words[0] & kParityMask) * 2 +
               (words[1] & kParityMask) * 0x100 + (words[2] & kParityMask) * 0x200;
#pragma unroll
    for (uint32_t& word : words) {
      // The spare bit is part of the sum, so it cancels itself.
      uint32_t sum = word ^ word >> 16;
      sum ^= sum >> 8;
      word ^= (sum ^ sum >> 1) & kParityMask;
    }
  }

  const BlockTables& tables_;
  ChunkWords<4> entries_;
  ChunkWords<1> signs_;
};

}  // namespace spillway::cuda
