#pragma once

// Multiplies strips in a block format by a single row, with half of the usual instructions.
//
// One row leaves seven of the tensor cores' eight columns free. Here column c has the row's inputs
// of step c and zeros elsewhere, so multiplying a whole strip's unscaled codes gives each step's
// sum apart. A lane then has the two sums of one chunk for each of its four outputs, and it alone
// needs their scales.

#include "kernels/cuda/matmul/tiled/strip_mma.cuh"

namespace spillway::cuda {

// Codes of 8 bits do without this, since memory bounds them even when each weight is scaled.
// Grids have one_row_grids.cuh.
template <typename Format>
inline constexpr bool kHasOneRowBlocks =
    Format::kIsBlock && Format::kBits == 4 && !Format::kHasRuns;

// One field of each group, for the lane's chunk and its four rows.
class LaneFields {
 public:
  // The fields start at number `first` of a row's stream.
  __device__ LaneFields(const BlockStrip& layout, const FieldFormula& formula, int first) {
    const auto bit_of = [&](int step) {
      return (first + step * layout.groups / 8) * layout.field_bits;
    };
    const auto plane_of = [&](int chunk) {
      return layout.field_bytes == 3 ? 0 : bit_of(2 * chunk) / 16;
    };
    offset_ =
        layout.fields + (plane_of(Lane() % 8 / 2) + Lane() % 2) * kPlaneBytes + Lane() / 8 * 16;
#pragma unroll
    for (int step = 0; step < 2; ++step) {
      rotations_[step] =
          bit_of(Lane() % 4 * 2 + step) - 16 * plane_of(Lane() % 4) - (__ffs(formula.place) - 1);
    }
  }

  // A transposed load gives each lane the two planes that have its fields. The second may lie
  // past the strip, and is then not used.
  __device__ void Load(uint32_t strip, uint32_t (&windows)[4]) const {
    LoadMatricesTransposed(windows, strip + offset_);
  }

  __device__ float SubScale(const FieldFormula& formula, uint32_t window, int step) const {
    const uint32_t placed = __funnelshift_r(window, window, rotations_[step]);
    return fmaf(__uint_as_float(MaskAndSet(placed, formula.mask * formula.place, formula.base)),
                formula.gain, formula.bias);
  }

 private:
  int offset_;
  int rotations_[2];
};

template <typename Format, bool kSm75>
class OneRowBlocks {
 public:
  // `inputs` is the row in shared memory, and `zeros` is 16 bytes of zeros there.
  __device__ OneRowBlocks(const Operands& operands, uint32_t inputs, uint32_t zeros)
      : operands_(operands),
        layout_(operands.matrix.encoding.block),
        inputs_(inputs),
        zeros_(zeros),
        scales_(layout_, operands.tables.formula, 0),
        mins_(layout_, operands.tables.formula, layout_.encoding.has_mins ? layout_.groups : 0),
        centre_(layout_.encoding.zero_code()) {}

  // `index` counts the strips of the held inputs.
  __device__ void Multiply(const std::byte* strip, int index) {
    const uint32_t inputs = inputs_ + index * Format::kInputs * 2;
    float steps[2][4] = {};
    MultiplyCodes(CodesOf<kKind>(operands_, strip), inputs, steps);
    float totals[4] = {};
    if constexpr (kIsInteger) {
      uint32_t values[4];
      LoadMatrices(values, inputs + Lane() % 8 * kStepInputs * 2 + Lane() / 8 % 2 * 16);
      constexpr uint32_t kOnes = Twice(kType == DType::kF16 ? 0x3C00 : 0x3F80);
      MultiplyStep<kType, kSm75>(totals, {kOnes, kOnes, kOnes, kOnes}, values);
    }
    AddScaled(strip, steps, totals);
  }

  // Moves the sums so far to where the first row's are in MultiplyStrip's.
  __device__ void TakeSums(float (&sums)[2][4]) {
    // The table in block_reader.cuh explains these factors.
    float factor = Format::kGain;
    if (kKind == BlockKind::kFp4 && kType == DType::kF16) factor *= 0x1p14F;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sums_[i] += __shfl_xor_sync(kAllLanes, sums_[i], 1);
      sums[i / 2][i % 2 * 2] = (sums_[i] + __shfl_xor_sync(kAllLanes, sums_[i], 2)) * factor;
      sums_[i] = 0;
    }
  }

 private:
  static constexpr BlockKind kKind = Format::kKind;
  static constexpr DType kType = kSm75 ? DType::kF16 : Format::kType;
  static constexpr bool kIsInteger = IsInteger(kKind);
  static constexpr bool kMayHaveMins = kIsInteger && kKind != BlockKind::kSixBitsFine;
  static constexpr int kChunkGroups = MayHaveFineGroups(kKind) ? 2 : 1;

  template <typename Codes>
  __device__ void MultiplyCodes(Codes codes, uint32_t inputs, float (&steps)[2][4]) const {
    // The one chunk, if any, in which this lane loads inputs instead of zeros.
    const int column = Lane() % 8;
    const int own_chunk = column % 2 == LaneInputByte<Format>() / 32 ? column / 2 : -1;
    const uint32_t own = inputs + column / 2 * kChunkInputs * 2 + LaneInputByte<Format>();
#pragma unroll
    for (int chunk = 0; chunk < 4; ++chunk) {
      uint32_t values[4];
      LoadInputChunk<Format>(values, chunk == own_chunk ? own : zeros_);
      uint32_t pairs[16];
      codes.template Pairs<kType>(pairs);
      codes.Advance();
      if constexpr (kKind == BlockKind::kFp4 && kType == DType::kBF16) {
        // These are so small that their products would underflow.
#pragma unroll
        for (uint32_t& pair : pairs) pair = Boosted<kType>(pair);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        MultiplyStep<kType, kSm75>(
            steps[i % 2], {pairs[4 * i], pairs[4 * i + 1], pairs[4 * i + 2], pairs[4 * i + 3]},
            values + i / 2 * 2);
      }
    }
  }

  // `totals` are the sums of the inputs alone.
  __device__ void AddScaled(const std::byte* strip, const float (&steps)[2][4],
                            const float (&totals)[4]) {
    const auto of_group = [](const float* two_steps, int group) {
      return kChunkGroups == 2 ? two_steps[group] : two_steps[0] + two_steps[1];
    };
    float products[4][kChunkGroups];
#pragma unroll
    for (int i = 0; i < 4 * kChunkGroups; ++i) {
      const int row = i / kChunkGroups;
      const int group = i % kChunkGroups;
      float& product = products[row][group];
      product = of_group(&steps[row / 2][row % 2 * 2], group);
      if constexpr (kIsInteger) {
        const float unit =
            kType == DType::kF16 && kKind <= BlockKind::kNibbles && row % 2 == 1 ? 0x1p-4F : 1;
        const float raised_centre = (kType == DType::kF16 ? 1024 : 128) * unit + centre_;
        product = fmaf(product, unit, -raised_centre * of_group(totals, group));
      }
    }

    const BlockEncoding& encoding = layout_.encoding;
    const uint32_t address = SharedAddress(strip);
    uint32_t scales[4];
    uint32_t mins[4] = {};
    scales_.Load(address, scales);
    if (kMayHaveMins && encoding.has_mins) mins_.Load(address, mins);
    if (kKind != BlockKind::kSixBitsFine && kKind != BlockKind::kFp4 &&
        encoding.scales == ScaleKind::kHalf) {
#pragma unroll
      for (int row = 0; row < 4; ++row) {
        const float product = kChunkGroups == 2 ? products[row][0] + products[row][kChunkGroups - 1]
                                                : products[row][0];
        sums_[row] = fmaf(Widen(DType::kF16, scales[row]), product, sums_[row]);
        if (kMayHaveMins) sums_[row] -= Widen(DType::kF16, mins[row]) * (totals[0] + totals[1]);
      }
      return;
    }

    if (kKind == BlockKind::kTable && layout_.field_bytes == 3) {
      const auto* last_plane =
          reinterpret_cast<const uint8_t*>(strip) + layout_.fields + kPlaneBytes;
#pragma unroll
      for (int row = 0; row < 4; ++row)
        scales[row] = Permute(scales[row], last_plane[8 * row + Lane() / 4], 0x4410);
    }
    uint32_t supers[4];
    LoadMatricesTransposed(supers,
                           address + layout_.scales + Lane() % 2 * kPlaneBytes + Lane() / 8 * 16);
    const FieldFormula& formula = operands_.tables.formula;
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      float scaled = 0;
      float subtracted = 0;
#pragma unroll
      for (int group = 0; group < kChunkGroups; ++group) {
        scaled = fmaf(scales_.SubScale(formula, scales[row], group), products[row][group], scaled);
        if (kMayHaveMins)
          subtracted =
              fmaf(mins_.SubScale(formula, mins[row], group), of_group(totals, group), subtracted);
      }
      const float2 super = WidenPair(DType::kF16, supers[row]);
      const bool has_super = kKind != BlockKind::kFp4 || encoding.has_super_scales();
      sums_[row] = fmaf(has_super ? super.x : 1, scaled, sums_[row]);
      if (kMayHaveMins && encoding.has_mins) sums_[row] -= super.y * subtracted;
    }
  }

  const Operands& operands_;
  const BlockStrip& layout_;
  uint32_t inputs_;
  uint32_t zeros_;
  LaneFields scales_;
  LaneFields mins_;
  float centre_;
  float sums_[4] = {};
};

}  // namespace spillway::cuda
