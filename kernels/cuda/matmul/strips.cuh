#pragma once

// How a warp loads a strip of a TiledMatrix and dequantizes it into tensor-core fragments.

#include "kernels/cuda/matmul/blocks/block_reader.cuh"
#include "kernels/cuda/matmul/fragments.cuh"
#include "kernels/cuda/matmul/operands.h"
#include "kernels/cuda/primitives/tensor_core.cuh"

namespace spillway::cuda {

// What a kernel knows at compile time about a strip's codes and scale sets. Finding that out at run
// time costs a tenth of the speed, so the common encodings are specialized.
enum class Strips : uint8_t {
  kOneSet,
  kTwoSets,
  kNarrowOneSet,  // folded codes
  kCoarse,        // any codes, and sets of 32 inputs or more
  kFine,
};

template <DType kValueType, int kFieldBits, Strips kStrips>
struct StripFormat {
  static constexpr DType kType = kValueType;
  static constexpr bool kIsBlock = false;
  static constexpr bool kHasRuns = false;  // see grid_codes.cuh
  static constexpr int kBits = kFieldBits;
  static constexpr int kInputs = 512 / kBits;
  static constexpr int kSteps = kInputs / kStepInputs;
  static constexpr bool kFine = kStrips == Strips::kFine;
  static constexpr bool kWholeFields =
      kBits > 4 || kStrips == Strips::kOneSet || kStrips == Strips::kTwoSets;
  // The scale sets in a strip, or 0 if that is known only at run time.
  static constexpr int kSets = kFine || kStrips == Strips::kCoarse ? 0
                               : kStrips == Strips::kTwoSets       ? 2
                                                                   : 1;
  static constexpr int kSetInputs = kSets == 0 ? kChunkInputs : kInputs / kSets;

  __device__ static int CodeBytes(const Operands& operands) {
    return kWholeFields ? kStripCodeBytes : operands.code_bytes;
  }
  __device__ static int ScaleBytes(const Operands& operands) {
    return kBits == 16 ? 0 : kSets > 0 ? kSets * kScaleSetBytes : operands.scale_bytes;
  }
  __device__ static int Bytes(const Operands& operands) {
    return CodeBytes(operands) + ScaleBytes(operands);
  }

  __device__ static int StoredBits(const Operands& operands) {
    return kWholeFields ? kBits : operands.matrix.encoding.bits;
  }
  __device__ static LaneScales ScalesIn(const Operands& operands, const std::byte* strip) {
    const TileEncoding& encoding = operands.matrix.encoding;
    return {
        strip + CodeBytes(operands),
        {kBits, kSets > 0 ? kSetInputs : encoding.set_inputs, kFine ? encoding.output_group : 0}};
  }

  __device__ static void Prepare(const Operands& /*operands*/) {}

  static constexpr int kLanePieces = kBits == 16 ? 4 : kFine ? 6 : 5;

  // Calls `visit(index, offset in shared memory, source)` for this lane's 16-byte pieces of a
  // strip. Offset and sources count from the lane's first piece.
  template <typename Visit>
  __device__ static void ForEachPiece(const Operands& operands, const std::byte* codes,
                                      const std::byte* scales, Visit visit) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i * kPieceBytes < CodeBytes(operands)) visit(i, i * kPieceBytes, codes + i * kPieceBytes);
    }
#pragma unroll
    for (int i = 4; i < kLanePieces; ++i) {
      const int offset = (i - 4) * kPieceBytes;
      if (offset + Lane() * 16 < ScaleBytes(operands))
        visit(i, CodeBytes(operands) + offset,
              (kFine ? scales : codes + CodeBytes(operands)) + offset);
    }
  }
};

// Starts copying a strip to shared memory.
template <typename Format>
__device__ void FetchStrip(const Operands& operands, const std::byte* codes,
                           const std::byte* scales, uint32_t target) {
  Format::ForEachPiece(operands, codes, scales, [&](int, int offset, const std::byte* source) {
    CopyAsync(target + Lane() * 16 + offset, source);
  });
}

// Calls `body.template operator()<the matrix's StripFormat or BlockFormat>()`.
template <DType kType, typename Body>
auto WithStripFormat(const TileEncoding& encoding, Body body) {
  const auto with = [&]<int kBits, Strips kStrips>() {
    return body.template operator()<StripFormat<kType, kBits, kStrips>>();
  };
  if (encoding.is_block()) return WithBlockFormat<kType>(encoding, body);
  const bool fine = HasFineScales(encoding);
  if (encoding.bits == 16) return with.template operator()<16, Strips::kOneSet>();
  if (encoding.bits == 8 && fine) return with.template operator()<8, Strips::kFine>();
  if (encoding.bits == 8) return with.template operator()<8, Strips::kCoarse>();
  if (encoding == TileEncoding{4, 128}) return with.template operator()<4, Strips::kOneSet>();
  if (encoding == TileEncoding{4, 64}) return with.template operator()<4, Strips::kTwoSets>();
  if (encoding.set_inputs == 128) return with.template operator()<4, Strips::kNarrowOneSet>();
  if (fine) return with.template operator()<4, Strips::kFine>();
  return with.template operator()<4, Strips::kCoarse>();
}

template <typename Body>
auto WithStripFormat(const TiledMatrix& matrix, Body body) {
  return matrix.dtype == DType::kF16 ? WithStripFormat<DType::kF16>(matrix.encoding, body)
                                     : WithStripFormat<DType::kBF16>(matrix.encoding, body);
}

// The format of all strips with these field bits, for kernels that are not specialized further.
template <DType kValueType, int kFieldBits>
struct AnyStripFormat {
  static constexpr DType kType = kValueType;
  static constexpr bool kIsBlock = false;
  static constexpr bool kHasRuns = false;
  static constexpr int kBits = kFieldBits;
  static constexpr int kLanePieces = kBits == 4 ? 6 : kBits == 8 ? 5 : 4;

  __device__ static void Prepare(const Operands& /*operands*/) {}
};

// Calls `body.template operator()<the encoding's AnyStripFormat or BlockFormat>()`.
template <DType kType, typename Body>
auto WithGeneralFormat(const TileEncoding& encoding, Body body) {
  if (encoding.is_block()) return WithBlockFormat<kType>(encoding, body);
  if (encoding.bits <= 4) return body.template operator()<AnyStripFormat<kType, 4>>();
  if (encoding.bits == 8) return body.template operator()<AnyStripFormat<kType, 8>>();
  return body.template operator()<AnyStripFormat<kType, 16>>();
}

// On cards without bfloat16, such weights become float16 times this. It keeps small scales out of
// the subnormals, and leaves room for weights up to 1,000.
inline constexpr float kWeightGain = 64;

// What decoded weights are times their true values. `converts` is for such cards.
template <typename Format>
constexpr float GainOf(bool converts = false) {
  if constexpr (Format::kIsBlock) return Format::kGain;
  return converts ? kWeightGain : 1;
}

__device__ inline uint32_t ToHalves(uint32_t bfloats, float factor) {
  const float2 values = WidenPair(DType::kBF16, bfloats);
  return BitCast<uint32_t>(__floats2half2_rn(values.x * factor, values.y * factor));
}

__device__ inline uint4 ToHalves(uint4 words, float factor) {
  return {ToHalves(words.x, factor), ToHalves(words.y, factor), ToHalves(words.z, factor),
          ToHalves(words.w, factor)};
}

// The highest exponent field among eight bfloat16 values, left in its place.
__device__ inline uint32_t HighestExponent(uint4 bfloats) {
  uint32_t highest = 0;
  for (const uint32_t word : {bfloats.x, bfloats.y, bfloats.z, bfloats.w})
    highest = max(highest, max(word & 0x7F80U, word >> 16 & 0x7F80U));
  return highest;
}

// The power of two that brings values with that exponent just below 2^15.
__device__ inline float FactorIntoHalf(uint32_t highest_exponent) {
  return __uint_as_float((127 + 127 + 14 - max(highest_exponent >> 7, 32U)) << 23);
}

// Decodes a strip that lies in shared memory, in order, into fragments of kType.
template <typename Format, DType kType = Format::kType>
class StripReader {
 public:
  __device__ StripReader(const Operands& operands, const std::byte* strip)
      : codes_(strip, Format::StoredBits(operands)), scales_(Format::ScalesIn(operands, strip)) {
    if constexpr (Format::kBits == 16 && kType != Format::kType) {
#pragma unroll
      for (uint32_t& word : codes_.words) word = ToHalves(word, kWeightGain);
    }
  }

  __device__ WeightChunk DecodeChunk(int step) { return {Decode(step), Decode(step + 1)}; }

 private:
  __device__ WeightStep Decode(int step) {
    if (Format::kBits < 16 && (Format::kFine || step * kStepInputs % Format::kSetInputs == 0))
      set_ = kType == Format::kType ? scales_.At(step) : ToHalves(scales_.At(step), kWeightGain);
    return DecodeStep<kType, Format::kBits, Format::kFine>(codes_, step, set_,
                                                           scales_.across_outputs);
  }

  LaneCodes<Format::kBits> codes_;
  LaneScales scales_;
  uint4 set_ = {};
};

template <typename Format, DType kType = Format::kType>
__device__ auto ReaderOf(const Operands& operands, const std::byte* strip) {
  if constexpr (Format::kIsBlock) {
    return BlockReader<Format::kKind, kType>(operands, strip);
  } else {
    return StripReader<Format, kType>(operands, strip);
  }
}

}  // namespace spillway::cuda
