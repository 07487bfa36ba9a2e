#pragma once

// One warp multiplies one strip on its own tensor core.

#include "kernels/cuda/matmul/few_rows/late_scales.cuh"

namespace spillway::cuda {

// Where this lane reads a chunk of inputs: the row in a tile of 8, and the byte in that row.
template <typename Format>
__device__ int LaneInputRow() {
  return Format::kHasRuns ? Lane() / 4 : Lane() % 8;
}

template <typename Format>
__device__ int LaneInputByte() {
  return 16 * (Format::kHasRuns ? Lane() % 4 : Lane() / 8);
}

template <typename Format>
__device__ void LoadInputChunk(uint32_t (&values)[4], uint32_t address) {
  Format::kHasRuns ? LoadFourWords(values, address) : LoadMatrices(values, address);
}

template <DType kType, bool kSm75>
__device__ void MultiplyStep(float (&sums)[4], const uint32_t (&weights)[4],
                             const uint32_t* inputs) {
  if constexpr (kSm75) {
    MmaSm75(sums, weights, inputs[0], inputs[1]);
  } else {
    Mma<kType>(sums, weights, inputs[0], inputs[1]);
  }
}

// sums[tile of 8 rows][half of the outputs] += strip * inputs. `inputs` has this lane's address in
// each tile of rows. With kSm75, they are float16 whatever the format.
template <typename Format, bool kSm75, int kRowTiles>
__device__ void MultiplyStrip(const Operands& operands, const std::byte* strip,
                              const uint32_t (&inputs)[kRowTiles], float (&sums)[kRowTiles][2][4]) {
  constexpr DType kType = kSm75 ? DType::kF16 : Format::kType;
  // Two steps. `also` gets the inputs of each.
  const auto multiply_chunk = [&](auto& reader, int step, float(&target)[kRowTiles][2][4],
                                  auto also) {
    const WeightChunk weights = reader.DecodeChunk(step);
#pragma unroll
    for (int tile = 0; tile < kRowTiles; ++tile) {
      uint32_t values[4];
      LoadInputChunk<Format>(values, inputs[tile] + step * kStepInputs * 2);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        MultiplyStep<kType, kSm75>(target[tile][0], weights.steps[i].fragments[0], values + 2 * i);
        MultiplyStep<kType, kSm75>(target[tile][1], weights.steps[i].fragments[1], values + 2 * i);
        also(values + 2 * i);
      }
    }
  };

  if constexpr (kCanScaleLate<Format> && kRowTiles == 1) {
    using Reader = UnscaledStripReader<Format, kType>;
    constexpr int kSetSteps = Format::kSetInputs / kStepInputs;
    const Reader reader(operands, strip);
    const uint32_t ones[4] = {Reader::kOnes, Reader::kOnes, Reader::kOnes, Reader::kOnes};
#pragma unroll
    for (int first = 0; first < Format::kSteps; first += kSetSteps) {
      float unscaled[kRowTiles][2][4] = {};
      float totals[4] = {};
#pragma unroll
      for (int step = first; step < first + kSetSteps; step += 2) {
        multiply_chunk(reader, step, unscaled, [&](const uint32_t* values) {
          MultiplyStep<kType, kSm75>(totals, ones, values);
        });
      }
      const LateScales scales = reader.ScalesAt(first);
      scales.AddTo(sums[0], unscaled[0], totals);
    }
  } else {
    auto reader = ReaderOf<Format, kType>(operands, strip);
    // A rolled loop halves the time to compile, and with many rows it costs no speed.
#pragma unroll(Format::kIsBlock&& kRowTiles > 2 ? 1 : 4)
    for (int step = 0; step < Format::kSteps; step += 2)
      multiply_chunk(reader, step, sums, [](const uint32_t*) {});
  }
}

}  // namespace spillway::cuda
