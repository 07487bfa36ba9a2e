#pragma once

// The codes of grids, with the interface that block_codes.cuh describes.
//
// A lookup gives eight adjacent inputs of a row, where the tensor cores expect a lane to have four
// pairs that lie apart. The order of a chunk's inputs does not matter to a dot product, so the lane
// keeps its run, and the kernel loads the other operand in the same order. A lane's first step then
// has the first half of its run.
//
// A value is a whole number of the codebook's unit, so a byte for its size and one for its sign
// make it a subnormal number. Those are the same bits in float16 and bfloat16.

#include "kernels/cuda/matmul/blocks/block_codes.cuh"

namespace spillway::cuda {

inline constexpr uint32_t kByteOnes = 0x01010101;

class GridCodes {
 public:
  // Expands a small grid to a byte for each value. The whole block calls this, and then
  // __syncthreads, before it decodes any strip.
  __device__ static void StageGrid(const Operands& operands) {
    const BlockTables& tables = operands.tables;
    if (tables.grid_entries > kStagedGridEntries) return;
#pragma unroll 4
    for (int i = threadIdx.x; i < tables.grid_entries; i += blockDim.x) {
      const uint32_t entry = __ldg(tables.grid + i);
      const uint2 sizes = {BytesOf(tables.low_bytes, entry),
                           BytesOf(tables.low_bytes, entry >> 16)};
      if (operands.matrix.encoding.block.parts == 2) {
        reinterpret_cast<uint32_t*>(StagedGrid())[i] = sizes.x;
      } else {
        StagedGrid()[i] = sizes;
      }
    }
  }

  __device__ static uint2* StagedGrid() {
    __shared__ uint2 grid[kStagedGridEntries];
    return grid;
  }

  // `layout` is the matrix's, which a caller may know at compile time.
  __device__ GridCodes(const Operands& operands, const std::byte* strip, const BlockStrip& layout)
      : tables_(operands.tables), parts_(layout.parts) {
    LoadCodes<0>(layout, strip);
    if (parts_ == 2) LoadCodes<1>(layout, strip);
    if (layout.scales != layout.signs)
      LoadSigns(strip + layout.signs, layout.scales - layout.signs < kPieceBytes);
  }

  template <DType kType>
  __device__ void Pairs(uint32_t (&pairs)[16]) const {
    // Takes four values of a row, a byte each.
    const auto zip = [&](int row, int step, uint32_t sizes, uint32_t signs) {
      const int first = 8 * step + row / 2 * 4 + row % 2;
      ZipPairs(sizes, signs, pairs[first], pairs[first + 2]);
    };
    const auto signs_of = [&](int row, int step) {
      return signs_[0] << (2 * row + step) & 0x80808080;
    };
    // A factor from run time makes the address a multiply-add. A shift would compete with prmt for
    // the integer unit, which bounds this code.
    const uint32_t entry_bytes = 12 - 4 * parts_;
    const auto staged = [&](int part, int row) {
      return reinterpret_cast<const std::byte*>(StagedGrid()) + Code(part, row) * entry_bytes;
    };
    if (parts_ == 2) {
#pragma unroll
      for (int i = 0; i < 8; ++i)
        zip(i / 2, i % 2, *reinterpret_cast<const uint32_t*>(staged(i % 2, i / 2)),
            signs_of(i / 2, i % 2));
    } else if (tables_.grid_entries <= kStagedGridEntries) {
#pragma unroll
      for (int row = 0; row < 4; ++row) {
        const uint2 sizes = *reinterpret_cast<const uint2*>(staged(0, row));
        zip(row, 0, sizes.x, signs_of(row, 0));
        zip(row, 1, sizes.y, signs_of(row, 1));
      }
    } else {
      // The large grids have their signs in their values.
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const uint32_t indices = __ldg(tables_.grid + Code(0, i / 2)) >> (i % 2 * 16);
        zip(i / 2, i % 2, BytesOf(tables_.low_bytes, indices),
            BytesOf(tables_.high_bytes, indices));
      }
    }
  }

  // These three are for the first chunk. CodesOfTwoRows gives a code in each half of its word.
  __device__ uint32_t Code(int part, int row) const {
    return Permute(low_bytes_[part], high_bytes_[part], 0xCC40 + 0x1111 * row);
  }
  __device__ uint32_t CodesOfTwoRows(int part, int first_row) const {
    return Permute(low_bytes_[part], high_bytes_[part], first_row == 0 ? 0x5140 : 0x7362);
  }
  __device__ uint32_t signs() const { return signs_[0]; }

  __device__ void Advance() {
    low_bytes_.Advance();
    high_bytes_.Advance();
    signs_.Advance();
  }

 private:
  __device__ static uint32_t BytesOf(const std::array<uint32_t, 4>& table, uint32_t indices) {
    return Permute(table[0], table[1], indices);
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

  template <int kPart>
  __device__ void LoadCodes(const BlockStrip& layout, const std::byte* strip) {
    uint32_t high[4] = {};
    if (kPart == 0 && layout.encoding.codes == CodeKind::kIq1S)
      LoadSharedBits(strip + layout.fields, high);
#pragma unroll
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
      low_bytes_.words[2 * chunk + kPart] = reinterpret_cast<const uint32_t*>(
          strip)[(chunk * layout.parts + kPart) * kWarpSize + Lane()];
      high_bytes_.words[2 * chunk + kPart] = high[chunk];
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
  int parts_;
  // Of the codes, for each part, with a byte for each row.
  ChunkWords<2> low_bytes_;
  ChunkWords<2> high_bytes_;
  ChunkWords<1> signs_;
};

}  // namespace spillway::cuda
