#pragma once

// How a warp loads a strip in a block format, and dequantizes it a chunk at a time.

#include <utility>

#include "kernels/cuda/matmul/blocks/block_scales.cuh"
#include "kernels/cuda/matmul/blocks/grid_codes.cuh"
#include "kernels/cuda/primitives/tensor_core.cuh"

namespace spillway::cuda {

// The counterpart of StripFormat. A strip is fetched as one run of bytes.
template <DType kValueType, BlockKind kBlockKind>
struct BlockFormat {
  static constexpr DType kType = kValueType;
  static constexpr BlockKind kKind = kBlockKind;
  static constexpr bool kIsBlock = true;
  static constexpr bool kFine = false;
  static constexpr bool kHasRuns = kKind == BlockKind::kGrid;
  static constexpr int kBits = kKind == BlockKind::kBytes || kKind == BlockKind::kFp8 ? 8 : 4;
  static constexpr int kInputs = 512 / kBits;
  static constexpr int kSteps = kInputs / kStepInputs;
  // Decoded weights are this times their true values. FP4's scales would otherwise overflow float16
  // for weights above 24; this raises the limit to 768.
  static constexpr float kGain = kKind == BlockKind::kFp4 ? 0x1p-5F : 1;

  static constexpr bool kMayBeShort = kKind == BlockKind::kNarrow || kKind == BlockKind::kGrid;
  static constexpr int kLanePieces = kMayBeShort                        ? 4
                                     : kKind == BlockKind::kWide        ? 8
                                     : kKind == BlockKind::kSixBitsFine ? 7
                                                                        : 5;

  __device__ static int Bytes(const Operands& operands) {
    constexpr int kOnlySize = BlockStrip(CommonEncodingOf(BlockKind::kSixBitsFine)).bytes;
    return kKind == BlockKind::kSixBitsFine ? kOnlySize : operands.code_bytes;
  }

  // The whole block calls this, and then __syncthreads, before it decodes any strip.
  __device__ static void Prepare(const Operands& operands) {
    if constexpr (kKind == BlockKind::kGrid) GridCodes::StageGrid(operands);
  }

  template <typename Visit>
  __device__ static void ForEachPiece(const Operands& operands, const std::byte* strip,
                                      const std::byte* /*scales*/, Visit visit) {
    constexpr int kWholePieces = kMayBeShort ? 1 : kKind == BlockKind::kSixBitsFine ? 6 : 4;
#pragma unroll
    for (int i = 0; i < kLanePieces; ++i) {
      if (i < kWholePieces || i * kPieceBytes + Lane() * 16 < Bytes(operands))
        visit(i, i * kPieceBytes, strip + i * kPieceBytes);
    }
  }
};

// Calls `body.template operator()<the encoding's BlockFormat>()`.
template <DType kType, typename Body>
auto WithBlockFormat(const TileEncoding& encoding, Body body) {
  using enum BlockKind;
  const auto with = [&]<BlockKind kKind>() {
    return body.template operator()<BlockFormat<kType, kKind>>();
  };
  const BlockKind kind = KindOf(encoding.block.encoding);
  if (kind == kNarrow) return with.template operator()<kNarrow>();
  if (kind == kNibbles) return with.template operator()<kNibbles>();
  if (kind == kWide) return with.template operator()<kWide>();
  if (kind == kSixBitsFine) return with.template operator()<kSixBitsFine>();
  if (kind == kBytes) return with.template operator()<kBytes>();
  if (kind == kFp4) return with.template operator()<kFp4>();
  if (kind == kFp8) return with.template operator()<kFp8>();
  if (kind == kTable) return with.template operator()<kTable>();
  return with.template operator()<kGrid>();
}

template <BlockKind kKind>
__device__ auto CodesOf(const Operands& operands, const std::byte* strip) {
  if constexpr (kKind == BlockKind::kBytes) {
    return ByteCodes(strip);
  } else if constexpr (IsInteger(kKind)) {
    return IntegerCodes<kKind>(operands, strip);
  } else if constexpr (kKind == BlockKind::kFp4) {
    return Fp4Codes(operands, strip);
  } else if constexpr (kKind == BlockKind::kFp8) {
    return Fp8Codes(strip);
  } else if constexpr (kKind == BlockKind::kTable) {
    return TableCodes(operands, strip);
  } else {
    return GridCodes(operands, strip, operands.matrix.encoding.block);
  }
}

// Subnormal pairs times 2^15 in float16, and times 2^126 in bfloat16.
template <DType kType>
__device__ uint32_t Boosted(uint32_t pair) {
  return MultiplyAddPairs<kType>(pair, Twice(kType == DType::kF16 ? 0x7800 : 0x7E80),
                                 Twice(0x8000));
}

// One half of a word in both halves. The assembler folds this into the instruction that uses it.
__device__ inline uint32_t BothHalves(uint32_t word, int half) {
  const auto pair = BitCast<__half2>(word);
  return BitCast<uint32_t>(half == 0 ? __low2half2(pair) : __high2half2(pair));
}

// Decodes a strip into fragments of kType, or into floats if that is kF32.
template <BlockKind kKind, DType kType>
class BlockReader {
 public:
  __device__ BlockReader(const Operands& operands, const std::byte* strip)
      : codes_(CodesOf<kKind>(operands, strip)), middle_(MiddleCode(operands)) {
    const BlockStrip& layout = operands.matrix.encoding.block;
    const auto row = DecodeRowScales < kKind, kSets,
               kIsInteger && !kIsSymmetric > (layout, operands.tables.formula, strip);
    const float shift = static_cast<float>(middle_) - layout.encoding.zero_code();
#pragma unroll
    for (int i = 0; i < kChunkWords * kChunks; ++i) {
      if constexpr (kIsSymmetric) {
        const float gain =
            (kType == DType::kF32 ? 1 : kScaleGain) * (kKind == kGrid ? operands.tables.unit : 1);
        sets_.words[i] = PackSet(row.scales[i * kSets / kChunks] * gain,
                                 row.scales[(i + 1) * kSets / kChunks - 1] * gain);
      } else {
        sets_.words[i] = PackSet(row.scales[i], fmaf(row.scales[i], shift, -row.mins[i]));
      }
    }
  }

  // Chunks come in order, whatever `step` says.
  __device__ WeightChunk DecodeChunk(int /*step*/) {
    uint32_t pairs[16];
    if constexpr (kKind != BlockKind::kBytes) codes_.template Pairs<kType>(pairs);
    WeightChunk weights;
    ForEachPair([&](int pair, uint32_t set, int half) {
      uint32_t values = 0;
      if constexpr (kKind == BlockKind::kBytes) {
        values = CentredCodes<kType, 8>(codes_.words[pair / 2], pair % 2);
      } else if constexpr (kKind == kGrid) {
        values = Boosted<kType>(pairs[pair]);
      } else {
        values = kIsInteger ? Centred(pairs[pair], pair) : pairs[pair];
      }
      weights.steps[pair / 8].fragments[pair % 8 / 4][pair % 4] = MultiplyAddPairs<kType>(
          values, BothHalves(set, half), kIsSymmetric ? Twice(0x8000) : BothHalves(set, 1));
    });
    return weights;
  }

  // The next chunk's pairs, in the order of their numbers.
  __device__ void DecodeChunk(float (&weights)[32]) {
    uint32_t pairs[16];
    codes_.template Pairs<kCodeType>(pairs);
    const float centre = kIsInteger ? Widen(kCodeType, kIntegerBase<kCodeType> + middle_) : 0;
    ForEachPair([&](int pair, uint32_t set, int half) {
      const float2 halves = WidenPair(DType::kF16, set);
      const float scale = (half == 0 ? halves.x : halves.y) * kScaleGain;
      const float offset = fmaf(scale, -centre, kIsSymmetric ? 0 : halves.y);
      const float2 values = WidenPair(kCodeType, pairs[pair]);
      weights[2 * pair] = fmaf(values.x, scale, offset);
      weights[2 * pair + 1] = fmaf(values.y, scale, offset);
    });
  }

 private:
  using enum BlockKind;
  static constexpr bool kIsInteger = IsInteger(kKind);
  // A symmetric kind's set has the scales of a chunk's two steps. The others' has a scale and an
  // offset.
  static constexpr bool kIsSymmetric = !kIsInteger || kKind == kSixBitsFine;
  static constexpr int kChunks = BlockFormat<kType, kKind>::kSteps / 2;
  static constexpr int kChunkWords = kKind == kNarrow ? 2 : 1;
  static constexpr int kSets = MayHaveFineGroups(kKind) ? 8 : kChunks;

  // Bfloat16 is the cheaper to widen, but too short for bytes and for some tables.
  static constexpr DType kCodeType = kType != DType::kF32 ? kType
                                     : kKind == kBytes || kKind == kTable || kKind == kGrid
                                         ? DType::kF16
                                         : DType::kBF16;

  // Scales make up for codes that are decoded too small, by these powers of two:
  //
  //                     float16   bfloat16
  //   FP4                 -14       -126
  //   FP8                   0       -112
  //   grids               -24       -133
  //   grids, Boosted       -9         -7
  static constexpr float kScaleGain = [] {
    constexpr bool kHalves = kCodeType == DType::kF16;
    if (kKind == kFp4) return (kHalves ? 0x1p14F : 0x1p126F) * BlockFormat<kType, kKind>::kGain;
    if (kKind == kFp8) return kHalves ? 1.0F : 0x1p112F;
    if (kKind == kGrid) return kType == DType::kF32 ? 0x1p24F : kHalves ? 0x1p9F : 0x1p7F;
    return 1.0F;
  }();

  // Integers are centred on this before they are scaled, which keeps offsets small and precise.
  __device__ static uint32_t MiddleCode(const Operands& operands) {
    if (kKind == kNarrow || kKind == kWide)
      return 1U << (operands.matrix.encoding.block.encoding.bits - 1);
    return kKind == kNibbles ? 8 : kKind == kSixBitsFine ? 32 : 128;
  }

  __device__ static uint32_t PackSet(float low, float high) {
    return kType == DType::kBF16 ? BitCast<uint32_t>(__floats2bfloat162_rn(low, high))
                                 : BitCast<uint32_t>(__floats2half2_rn(low, high));
  }

  __device__ uint32_t Centred(uint32_t raised, int pair) const {
    constexpr uint32_t kMinus = 0x8000;
    if (kType == DType::kF16 && kKind <= kNibbles && pair % 2 == 1) {
      constexpr uint32_t kSixteenth = 0x2C00, kSixtyFour = 0x5400;
      return MultiplyAddPairs<kType>(raised, Twice(kSixteenth),
                                     Twice(kMinus + kSixtyFour + 16 * middle_));
    }
    constexpr uint32_t kOne = kType == DType::kF16 ? 0x3C00 : 0x3F80;
    return MultiplyAddPairs<kType>(raised, Twice(kOne),
                                   Twice(kMinus + kIntegerBase<kType> + middle_));
  }

  // Calls `visit(pair, its set, the half of the set that has its scale)` for the first chunk, and
  // then drops that chunk.
  template <typename Visit>
  __device__ void ForEachPair(Visit visit) {
    uint32_t sets[kChunkWords][4];
#pragma unroll
    for (int i = 0; i < kChunkWords * 4; ++i) {
      uint32_t& set = sets[i / 4][i % 4];
      set = __shfl_sync(kAllLanes, sets_[i / 4], i % 4 * 8 + Lane() / 4);
      // A lane's run lies in one group of 16.
      if (kKind == kGrid) set = Permute(set, 0, Lane() % 4 < 2 ? 0x1010 : 0x3232);
    }
#pragma unroll
    for (int pair = 0; pair < 16; ++pair) {
      const int step = pair / 8;
      visit(pair, sets[step % kChunkWords][pair % 8 / 4 * 2 + pair % 2], kIsSymmetric ? step : 0);
    }
    codes_.Advance();
    sets_.Advance();
  }

  decltype(CodesOf<kKind>(std::declval<Operands>(), nullptr)) codes_;
  uint32_t middle_;
  ChunkWords<kChunkWords, kChunks> sets_;
};

}  // namespace spillway::cuda
