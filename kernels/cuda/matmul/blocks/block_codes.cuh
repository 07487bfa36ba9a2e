#pragma once

// Turns the codes of a strip in a block format into pairs of 16-bit numbers, with integer
// instructions alone. The layouts are those of kernels/api/blocks/block_strip.h.
//
// Each class holds a lane's codes. Pairs() gives the sixteen pairs of the first chunk, numbered as
// in tiled_matrix.h, and Advance() drops that chunk. The loop over chunks can thus stay rolled.

#include "kernels/cuda/matmul/fragments.cuh"
#include "kernels/cuda/matmul/operands.h"

namespace spillway::cuda {

// Unlike __byte_perm, this spends no instruction on masking the selector. A nibble from 8 on gives
// the sign of its byte, extended.
__device__ inline uint32_t Permute(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t result = 0;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

// The bits of `masked` under the mask, and those of `others` elsewhere.
__device__ inline uint32_t MergeBits(uint32_t masked, uint32_t others, uint32_t mask) {
  uint32_t result = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0xE4;" : "=r"(result) : "r"(masked), "r"(others), "r"(mask));
  return result;
}

// kChunkWords words for each chunk. In memory they are [chunk][lane], in pieces of up to four.
template <int kChunkWords, int kChunks = 4>
struct ChunkWords {
  __device__ void Load(const std::byte* plane) {
    constexpr int kPieceWords = kChunkWords < 4 ? kChunkWords : 4;
    struct alignas(4 * kPieceWords) Piece {
      uint32_t words[kPieceWords];
    };
#pragma unroll
    for (int i = 0; i < kChunkWords * kChunks / kPieceWords; ++i) {
      const Piece piece = reinterpret_cast<const Piece*>(plane)[i * kWarpSize + Lane()];
#pragma unroll
      for (int j = 0; j < kPieceWords; ++j) words[i * kPieceWords + j] = piece.words[j];
    }
  }

  __device__ void Advance() {
#pragma unroll
    for (int i = 0; i < kChunkWords * (kChunks - 1); ++i) words[i] = words[i + kChunkWords];
  }

  __device__ uint32_t operator[](int index) const { return words[index]; }

  uint32_t words[kChunkWords * kChunks] = {};
};

__device__ inline const std::byte* FourBitPlane(const Operands& operands, const std::byte* strip) {
  return strip + operands.matrix.encoding.block.four_bit_plane;
}

// An integer written into the mantissa of this number, 1024 or 128, is added to it.
template <DType kType>
inline constexpr uint32_t kIntegerBase = kType == DType::kF16 ? 0x6400 : 0x4300;

// Integers of up to 7 bits, each added to kIntegerBase. In float16, the odd pairs of codes that
// have up to 4 bits are left 16 times too large, which saves a shift.
template <BlockKind kKind>
class IntegerCodes {
 public:
  __device__ IntegerCodes(const Operands& operands, const std::byte* strip)
      : bits_(kKind == BlockKind::kNibbles       ? 4
              : kKind == BlockKind::kSixBitsFine ? 6
                                                 : operands.matrix.encoding.block.encoding.bits) {
    if (kKind != BlockKind::kNarrow) nibbles_.Load(FourBitPlane(operands, strip));
    if ((bits_ & 2) != 0) two_bits_.Load(strip);
    if ((bits_ & 1) != 0) one_bit_.Load(strip + (bits_ & 2) * kPieceBytes);
  }

  template <DType kType>
  __device__ void Pairs(uint32_t (&pairs)[16]) const {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      uint32_t* own = pairs + 4 * j;
      if constexpr (kKind == BlockKind::kNarrow || kKind == BlockKind::kNibbles) {
        const uint32_t word = kKind == BlockKind::kNarrow ? NarrowFields(j) : nibbles_[j];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int kept = kType == DType::kF16 ? i % 2 * 4 : 0;
          own[i] =
              MaskAndSet(word >> (4 * i - kept), Twice(0xF << kept), Twice(kIntegerBase<kType>));
        }
      } else {
        const uint32_t high = NarrowFields(j);
        const uint32_t bytes[2] = {MergeBits(nibbles_[j], high << 4, 0x0F0F0F0F),
                                   MergeBits(nibbles_[j] >> 4, high, 0x0F0F0F0F)};
#pragma unroll
        for (int i = 0; i < 4; ++i)
          own[i] = Permute(bytes[i % 2], kIntegerBase<kType>, i < 2 ? 0x5250 : 0x5351);
      }
    }
  }

  __device__ void Advance() {
    nibbles_.Advance();
    two_bits_.Advance();
    one_bit_.Advance();
  }

 private:
  // The planes of 2 bits and 1 bit together, as word j of 4-bit fields.
  __device__ uint32_t NarrowFields(int j) const {
    return (two_bits_[j / 2] >> (j % 2 * 2) & 0x33333333) +
           (one_bit_[0] >> j & 0x11111111) * ((bits_ & 2) != 0 ? 4 : 1);
  }

  int bits_;
  ChunkWords<4> nibbles_;
  ChunkWords<2> two_bits_;
  ChunkWords<1> one_bit_;
};

// Integers of 8 bits, added to kIntegerBase. Only float16 has room for them.
class ByteCodes {
 public:
  __device__ explicit ByteCodes(const std::byte* strip) { words.Load(strip); }

  template <DType kType>
  __device__ void Pairs(uint32_t (&pairs)[16]) const {
    static_assert(kType == DType::kF16);
#pragma unroll
    for (int i = 0; i < 16; ++i)
      pairs[i] = Permute(words[i / 2], kIntegerBase<kType>, i % 2 == 0 ? 0x5250 : 0x5351);
  }

  __device__ void Advance() { words.Advance(); }

  ChunkWords<8, 2> words;
};

// The exponent and mantissa of FP4 and FP8 go to the bottom of the wider exponent, where subnormals
// need no special care. That leaves the number too small by a power of two, which scales make up.
class Fp4Codes {
 public:
  __device__ Fp4Codes(const Operands& operands, const std::byte* strip) {
    words_.Load(FourBitPlane(operands, strip));
  }

  template <DType kType>
  __device__ void Pairs(uint32_t (&pairs)[16]) const {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const uint32_t word = words_[i / 4];
      const int nibble = i % 2 * 4;
      const int byte = i % 4 / 2 * 8;
      if constexpr (kType == DType::kF16) {
        const uint32_t high_bytes = MergeBits(word >> nibble, word << (7 - nibble), 0x7F7F7F7F);
        pairs[i] = high_bytes << (8 - byte) & Twice(0x8E00);
      } else {
        // One multiplication puts a copy of the code at the sign and another at the exponent.
        pairs[i] = (word >> byte & Twice(0xF << nibble)) * (0x8020 >> nibble) & Twice(0x81C0);
      }
    }
  }

  __device__ void Advance() { words_.Advance(); }

 private:
  ChunkWords<4> words_;
};

class Fp8Codes {
 public:
  __device__ explicit Fp8Codes(const std::byte* strip) { words_.Load(strip); }

  template <DType kType>
  __device__ void Pairs(uint32_t (&pairs)[16]) const {
    constexpr int kShift = kType == DType::kF16 ? 1 : 4;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const uint32_t high_bytes = words_[i / 2] << (i % 2 == 0 ? 8 : 0);
      pairs[i] =
          MaskAndSet(high_bytes >> kShift, Twice(0x7F00 >> kShift), high_bytes & Twice(0x8000));
    }
  }

  __device__ void Advance() { words_.Advance(); }

 private:
  ChunkWords<8, 2> words_;
};

// Two pairs from the low and the high bytes of four numbers.
__device__ inline void ZipPairs(uint32_t low, uint32_t high, uint32_t& first, uint32_t& second) {
  first = Permute(low, high, 0x5140);
  second = Permute(low, high, 0x7362);
}

// The values of a table, in the type that BlockTables has.
class TableCodes {
 public:
  __device__ TableCodes(const Operands& operands, const std::byte* strip)
      : tables_(operands.tables) {
    words_.Load(FourBitPlane(operands, strip));
  }

  template <DType kType>
  __device__ void Pairs(uint32_t (&pairs)[16]) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      // prmt chooses among eight bytes, so both halves of the table are read, and then one is kept.
      const uint32_t word = words_[i / 2];
      const uint32_t indices = (word & 0x77777777) >> (i % 2 * 16);
      const uint32_t halves = MaskAndSet(word >> 1, 0x44444444, 0x32103210) >> (i % 2 * 16);
      const auto look_up = [&](const std::array<uint32_t, 4>& bytes) {
        return Permute(Permute(bytes[0], bytes[1], indices), Permute(bytes[2], bytes[3], indices),
                       halves);
      };
      ZipPairs(look_up(tables_.low_bytes), look_up(tables_.high_bytes), pairs[2 * i],
               pairs[2 * i + 1]);
    }
  }

  __device__ void Advance() { words_.Advance(); }

 private:
  const BlockTables& tables_;
  ChunkWords<4> words_;
};

}  // namespace spillway::cuda
