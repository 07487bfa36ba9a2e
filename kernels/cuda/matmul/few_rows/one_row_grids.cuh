#pragma once

// Multiplies strips of a grid by a single row, in 8-bit integers. A grid's values are bytes, so
// this spares widening them, and halves the products and the traffic of the lookups.
//
// The row is rounded to 16 bits, with a scale for each strip, and cut into high and low bytes. As
// in one_row_blocks.cuh, the tensor cores' free columns keep sums apart: for half of a strip,
// columns 2s and 2s + 1 have the high and the low bytes of step s, and zeros elsewhere.
//
// The integer unit bounds this code, so whatever a multiplication can do is written as one.

#include "kernels/cuda/matmul/strips.cuh"

namespace spillway::cuda {

// One half of `halves` times `factor`, which is a byte, plus `base`.
__device__ inline uint32_t MultiplyHalf(uint32_t halves, int half, uint32_t factor, uint32_t base) {
  SPILLWAY_SM75_ASM("dp2a.lo.u32.u32 %0, %1, %2, %0;" : "+r"(base) : "r"(halves),
                    "r"(factor << 8 * half));
  return base;
}

template <DType kInputType, bool kSm75>
class OneRowGrids {
 public:
  // Takes the place of GridCodes::StageGrid.
  __device__ static void StageGrid(const Operands& operands) {
    if (FormOf(operands) != Form::kRuns) return GridCodes::StageGrid(operands);
    const auto spread = [](uint32_t nibbles) { return Permute(0x03020100, 0, nibbles); };
#pragma unroll 4
    for (int i = threadIdx.x; i < operands.tables.grid_entries; i += blockDim.x) {
      const uint32_t entry = __ldg(operands.tables.grid + i);
      StagedWords()[i] = spread(entry) << 4 | spread(entry >> 16);
    }
  }

  // `inputs` is the row in shared memory, and `input_scales` has room there for each strip's scale.
  __device__ OneRowGrids(const Operands& operands, uint4* inputs, float* input_scales)
      : operands_(operands),
        layout_(operands.matrix.encoding.block),
        form_(FormOf(operands)),
        inputs_(inputs),
        input_scales_(input_scales),
        field_mask_(layout_.encoding.has_super_scales() ? 2 * operands.tables.formula.mask : 0) {
    const BlockTables& tables = operands.tables;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      values_[i] = form_ == Form::kRuns
                       ? Negated(tables.low_bytes[0], i * ~0U)
                       : Negated(tables.low_bytes[i], SignMasks(tables.high_bytes[i]));
      field_rotations_[i] = (4 * i + Lane() % 4) * layout_.groups / 8 * layout_.field_bits - 1;
      // The lane's run of inputs must be in the step that its column has.
      input_factors_[i] = __popc(1 << Lane() / 8 & 1 << (2 * i + Lane() % 4 / 2));
    }
  }

  // Rounds the row's runs of eight inputs in place. The whole block calls this, between barriers.
  __device__ void RoundInputs(int runs) const {
    constexpr int kStripRuns = 16;
    constexpr float kLargest = 127 * 256 + 127;
    // Adding this leaves an integer in a float's low bits, raised so that both bytes can be signed.
    constexpr float kRounder = 0x1.8p23F + 128;
    const uint32_t order = form_ == Form::kRuns ? 0x37261504 : 0x76543210;
#pragma unroll 2
    for (int first = Warp() * kWarpSize; first < runs; first += blockDim.x) {
      const int run = first + Lane();
      const uint4 loaded = run < runs ? inputs_[run] : uint4{};
      const uint32_t words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
      // Compared as integers, so that NaN is the largest and reaches the result through the scale.
      uint32_t highest = 0;
#pragma unroll
      for (const uint32_t word : words) highest = max(highest, max(word << 1, word << 17));
#pragma unroll
      for (int distance = 1; distance < kStripRuns; distance *= 2)
        highest = max(highest, __shfl_xor_sync(kAllLanes, highest, distance));
      const float largest = Widen(kInputType, highest >> 17);
      const float factor = largest > 1e-30F ? __frcp_rn(largest) * kLargest : 0;
      uint32_t pairs[4];  // two low bytes, then two high ones
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 values = WidenPair(kInputType, words[i]);
        pairs[i] = Permute(__float_as_uint(fmaf(values.x, factor, kRounder)),
                           __float_as_uint(fmaf(values.y, factor, kRounder)), 0x5140);
      }
      const auto bytes = [&](uint32_t which, uint32_t places) {
        return Permute(Permute(pairs[0], pairs[1], which), Permute(pairs[2], pairs[3], which),
                       places);
      };
      if (run >= runs) continue;
      inputs_[run] = {bytes(0x7632, order), bytes(0x7632, order >> 16),
                      bytes(0x5410, order) ^ 0x80808080, bytes(0x5410, order >> 16) ^ 0x80808080};
      if (run % kStripRuns == 0) input_scales_[run / kStripRuns] = largest * (1 / kLargest);
    }
  }

  // `index` counts the strips of the held inputs.
  __device__ void Multiply(const std::byte* strip, int index) {
    using enum CodeKind;
    const CodeKind kind = layout_.encoding.codes;
    if (kind == kIq2S) return MultiplyAs<kIq2S, 10>(strip, index);
    if (kind == kIq3S) return MultiplyAs<kIq3S, 9>(strip, index);
    if (kind == kIq3Xxs) return MultiplyAs<kIq3Xxs, 8>(strip, index);
    if (kind == kIq2Xs) return MultiplyAs<kIq2Xs, 9>(strip, index);
    if (kind == kIq2Xxs) return MultiplyAs<kIq2Xxs, 8>(strip, index);
    MultiplyAs<Form::kLarge>(strip, index, GridCodes(operands_, strip, layout_));
  }

  // Moves the sums so far to where the first row's are in MultiplyStrip's.
  __device__ void TakeSums(float (&sums)[2][4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sums_[i] += __shfl_xor_sync(kAllLanes, sums_[i], 1);
      sums[i / 2][i % 2 * 2] =
          (sums_[i] + __shfl_xor_sync(kAllLanes, sums_[i], 2)) * operands_.tables.unit;
      sums_[i] = 0;
    }
  }

 private:
  enum class Form : uint8_t {
    // IQ2. A staged entry has a nibble for each input, in the order 4, 0, 5, 1, 6, 2, 7, 3 of the
    // stored signs. With its sign as the third bit, a nibble picks one of values_.
    kRuns,
    kHalfRuns,  // IQ3. A staged entry has the sizes of four inputs.
    kLarge,     // Not staged. A nibble picks a value that has its sign.
  };

  __device__ static Form FormOf(const Operands& operands) {
    if (operands.tables.grid_entries > kStagedGridEntries) return Form::kLarge;
    return operands.matrix.encoding.block.parts == 2 ? Form::kHalfRuns : Form::kRuns;
  }

  __device__ static uint32_t* StagedWords() {
    return reinterpret_cast<uint32_t*>(GridCodes::StagedGrid());
  }

  // Each byte's top bit, in all of its bits.
  __device__ static uint32_t SignMasks(uint32_t bytes) { return Permute(bytes, 0, 0xBA98); }

  // Negates the bytes under the masks. Only the highest of those may be 0.
  __device__ static uint32_t Negated(uint32_t sizes, uint32_t masks) {
    constexpr uint32_t kInverseOf255 = 0xFEFEFEFF;
    return masks * kInverseOf255 + (sizes ^ masks);
  }

  __device__ static uint32_t StagedEntry(const GridCodes& codes, int part, int row) {
    return LoadWord(MultiplyHalf(codes.CodesOfTwoRows(part, row / 2 * 2), row % 2, sizeof(uint32_t),
                                 SharedAddress(StagedWords())));
  }

  // The eight weights that the lane has of a row in the first chunk.
  template <Form kForm>
  __device__ uint2 RunOf(const GridCodes& codes, int row) const {
    if constexpr (kForm == Form::kHalfRuns) {
      const auto half = [&](int part) {
        return Negated(StagedEntry(codes, part, row), SignMasks(codes.signs() << (2 * row + part)));
      };
      return {half(0), half(1)};
    }
    uint32_t nibbles = 0;
    if constexpr (kForm == Form::kLarge) {
      nibbles = __ldg(operands_.tables.grid + codes.Code(0, row));
    } else {
      // After this exchange, each nibble has the signs of rows 0, 2, 1 and 3, from its top down.
      const uint32_t signs = MergeBits(
          codes.signs() << 3, MergeBits(codes.signs() >> 3, codes.signs(), 0x0A0A0A0A), 0x50505050);
      const uint32_t placed = row == 0 ? signs >> 1 : signs << (row == 2 ? 0 : row == 1 ? 1 : 2);
      nibbles = MaskAndSet(placed, 0x44444444, StagedEntry(codes, 0, row));
    }
    return {Permute(values_[0], values_[1], nibbles),
            Permute(values_[0], values_[1], MultiplyHalf(nibbles, 1, 1, 0))};
  }

  // Knowing where a staged grid's codes lie saves a fifth of the instructions.
  template <CodeKind kKind, uint8_t kBits>
  __device__ void MultiplyAs(const std::byte* strip, int index) {
    constexpr BlockStrip kLayout(BlockEncoding{kKind, kBits});
    MultiplyAs<kLayout.parts == 2 ? Form::kHalfRuns : Form::kRuns>(
        strip, index, GridCodes(operands_, strip, kLayout));
  }

  template <Form kForm>
  __device__ void MultiplyAs(const std::byte* strip, int index, GridCodes codes) {
    const uint32_t planes = SharedAddress(strip) + Lane() % 2 * kPlaneBytes + Lane() / 8 * 16;
    uint32_t fields[4];
    uint32_t supers[4];
    LoadMatricesTransposed(fields, planes + layout_.fields);
    LoadMatricesTransposed(supers, planes + layout_.scales);
    if (kForm == Form::kLarge && layout_.field_bytes == 3) {
      const auto* last = reinterpret_cast<const uint8_t*>(strip) + layout_.fields + kPlaneBytes;
#pragma unroll
      for (int row = 0; row < 4; ++row)
        fields[row] = Permute(fields[row], last[8 * row + Lane() / 4], 0x4410);
    }

    const uint2* own_inputs =
        reinterpret_cast<const uint2*>(inputs_ + 16 * index + Lane() / 16 * 4 + Lane() % 4) +
        Lane() / 4 % 2;
    // At most 32 inputs * 2^15 * 43 units * a sub-scale of 31, which is under 2^31.
    int totals[4] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint2 inputs = own_inputs[16 * half];
      int steps[2][4] = {};
#pragma unroll
      for (const uint32_t factor : input_factors_) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const uint2 upper = RunOf<kForm>(codes, 2 * i);
          const uint2 lower = RunOf<kForm>(codes, 2 * i + 1);
          MmaBytes<kSm75>(steps[i], {upper.x, lower.x, upper.y, lower.y},
                          {inputs.x * factor, inputs.y * factor});
        }
        codes.Advance();
      }
#pragma unroll
      for (int row = 0; row < 4; ++row) {
        const int* bytes = &steps[row / 2][row % 2 * 2];
        const uint32_t placed = __funnelshift_r(fields[row], fields[row], field_rotations_[half]);
        const auto odd = static_cast<int>(MaskAndSet(placed, field_mask_, 1));
        totals[row] += (bytes[0] * 256 + bytes[1]) * odd;
      }
    }
    const float input_scale = input_scales_[index];
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      sums_[row] = fmaf(static_cast<float>(totals[row]) * Widen(DType::kF16, supers[row]),
                        input_scale, sums_[row]);
    }
  }

  const Operands& operands_;
  const BlockStrip& layout_;
  Form form_;
  uint4* inputs_;
  float* input_scales_;
  uint32_t field_mask_;  // 0 where a float16 scale stands in the super-scale's place
  uint32_t values_[2];
  int field_rotations_[2];
  uint32_t input_factors_[2];  // 0 or 1
  float sums_[4] = {};
};

}  // namespace spillway::cuda
