#include <type_traits>

#include "kernels/cuda/matmul/epilogue.cuh"
#include "kernels/cuda/matmul/few_rows/few_rows_matmul.h"
#include "kernels/cuda/matmul/few_rows/few_rows_work.cuh"
#include "kernels/cuda/matmul/few_rows/one_row_blocks.cuh"
#include "kernels/cuda/matmul/few_rows/one_row_grids.cuh"
#include "kernels/cuda/primitives/launch.cuh"
#include "kernels/cuda/small_ops/rms_norm.cuh"

namespace spillway::cuda {
namespace {

constexpr int kKeptNormQuads = 4;

// The block's inputs in shared memory.
struct HeldInputs {
  __device__ uint4& Piece(int row, int piece) const {
    return reinterpret_cast<uint4*>(memory + row * row_bytes)[piece];
  }

  std::byte* memory;
  int row_bytes;
  int first;   // input of the matrix
  int pieces;  // of eight inputs, in a row
};

__device__ void CopyInputs(const FewRowsMatMul& matmul, const FewRowsWork& work,
                           const HeldInputs& inputs) {
  // Each row gets an equal part of the threads.
  const int row_threads_log2 = __ffs(blockDim.x) - 1 - (32 - __clz(work.rows - 1));
  const int row_threads = 1 << row_threads_log2;
  const int row = threadIdx.x >> row_threads_log2;
  if (row >= work.rows) return;
  const int32_t* place_rows = matmul.expert.place_rows;
  const int source_row =
      place_rows != nullptr ? place_rows[work.first_place + row] : work.first_row + row;
  const uint16_t* source =
      static_cast<const uint16_t*>(matmul.op.input.data) + IndexOf(matmul.op.input, source_row, 0);
  const int end = min(inputs.pieces, (matmul.matrix.inputs - inputs.first) / 8);
  const int own = threadIdx.x & (row_threads - 1);
  // Padding is less than a strip, and a row has threads enough for that.
  if (end + own < inputs.pieces) inputs.Piece(row, end + own) = {};
  if (work.gather != nullptr) {
#pragma unroll 1
    for (int piece = own; piece < end; piece += row_threads)
      inputs.Piece(row, piece) = GatherEight(source, work.gather + inputs.first + 8 * piece);
    return;
  }
  constexpr int kBatch = 8;  // loads in flight together
  const auto* pieces = reinterpret_cast<const uint4*>(source + inputs.first);
#pragma unroll 1
  for (int first = own; first < end; first += kBatch * row_threads) {
    uint4 loaded[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * row_threads < end) loaded[i] = __ldcg(pieces + first + i * row_threads);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * row_threads < end) inputs.Piece(row, first + i * row_threads) = loaded[i];
    }
  }
}

// Each block repeats the norm, which costs less than a launch for it. The first ones also write it
// out, unless the matmul follows another side by side.
template <DType kType>
__device__ void NormaliseInputs(const FewRowsMatMul& matmul, const HeldInputs& inputs) {
  const NormOp& op = matmul.norm;
  const RmsNorm<kKeptNormQuads> norm(op, 0);
  auto* held = reinterpret_cast<uint16_t*>(inputs.memory);
  const int count = min(8 * inputs.pieces, op.width - inputs.first);
  if (const int padding = count / 8 + threadIdx.x; padding < inputs.pieces)
    inputs.Piece(0, padding) = {};
  if (!matmul.follows_side_by_side) AwaitEarlierKernels();
  // The next matmul then need not wait for the norm's input.
  if (matmul.op.leads_side_by_side) LetNextKernelStart();
  norm.Write<kType>(held, inputs.first, count);
  if (blockIdx.x != 0 || matmul.follows_side_by_side) return;
  __syncthreads();
  CopyHalves(held, static_cast<uint16_t*>(op.output.data) + inputs.first, count);
}

// Turns bfloat16 inputs into float16, each row times a factor that follows from its exponent.
__device__ void ScaleIntoHalves(const HeldInputs& inputs, int rows, uint32_t* exponents) {
  for (int row = 0; row < rows; ++row) {
    uint32_t highest = 0;
    for (int piece = threadIdx.x; piece < inputs.pieces; piece += blockDim.x)
      highest = max(highest, HighestExponent(inputs.Piece(row, piece)));
    highest = WarpMax(highest);
    if (Lane() == 0) atomicMax(exponents + row, highest);
  }
  __syncthreads();
  for (int row = 0; row < rows; ++row) {
    const float factor = FactorIntoHalf(exponents[row]);
    for (int piece = threadIdx.x; piece < inputs.pieces; piece += blockDim.x)
      inputs.Piece(row, piece) = ToHalves(inputs.Piece(row, piece), factor);
  }
  __syncthreads();
}

// Adds up the warps' sums and writes the outputs. With split-K, each block leaves its sums in the
// workspace, and the last to finish adds those up.
__device__ void FinishFewRows(const FewRowsMatMul& matmul, const FewRowsWork& work,
                              const float* warp_sums, const int2* tile_warps) {
  constexpr int kQuads = kTileOutputs / 4;
  const int splits = gridDim.y;
  const int row_quads = matmul.tiles * kQuads;
  const int quad = threadIdx.x % kQuads;
  auto* split_sums = static_cast<float4*>(matmul.op.workspace) + work.first_tile * kQuads + quad;
#pragma unroll 1
  for (bool from_warps = true;; from_warps = false) {
#pragma unroll 1
    for (int index = threadIdx.x / kQuads; index < work.tiles * work.rows;
         index += blockDim.x / kQuads) {
      const int tile = work.rows == 1 ? index : index / work.rows;
      const int row = index - tile * work.rows;
      float4 total = {};
      if (from_warps) {
#pragma unroll 4
        for (int warp = tile_warps[tile].x; warp <= tile_warps[tile].y; ++warp) {
          const float* sums = warp_sums + ((tile + warp) * work.rows + row) * kFewRowsSumFloats;
          AddScaled(total, reinterpret_cast<const float4*>(sums)[quad]);
        }
      } else {
#pragma unroll 4
        for (int split = 0; split < splits; ++split)
          AddScaled(total,
                    __ldcg(split_sums + (split * work.rows + row) * row_quads + tile * kQuads));
      }
      const int output = (work.first_tile + tile) * kTileOutputs + 4 * quad;
      if (from_warps && splits > 1) {
        __stcg(split_sums + (blockIdx.y * work.rows + row) * row_quads + tile * kQuads, total);
      } else if (output < matmul.matrix.outputs) {
        FinishTileRows(matmul.op, matmul.matrix, work.first_row + row, output, total);
      }
    }
    if (!from_warps || splits == 1 || !IsLastToArrive(matmul.counters + blockIdx.x, splits)) return;
  }
}

// Multiplies a warp's strips by any number of rows, with the interface of OneRowBlocks.
template <typename Format, bool kSm75>
class AnyRows {
 public:
  // Rows past the end repeat the last one.
  __device__ AnyRows(const Operands& operands, const HeldInputs& inputs, int rows)
      : operands_(operands),
        lane_inputs_(SharedAddress(inputs.memory) + LaneInputByte<Format>() +
                     min(LaneInputRow<Format>(), rows - 1) * inputs.row_bytes) {}

  __device__ void Multiply(const std::byte* strip, int index) {
    const uint32_t strip_inputs[1] = {lane_inputs_ + index * Format::kInputs * 2};
    MultiplyStrip<Format, kSm75>(operands_, strip, strip_inputs, sums_);
  }

  __device__ void TakeSums(float (&sums)[2][4]) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      sums[i / 4][i % 4] = sums_[0][i / 4][i % 4];
      sums_[0][i / 4][i % 4] = 0;
    }
  }

 private:
  const Operands& operands_;
  uint32_t lane_inputs_;
  float sums_[1][2][4] = {};
};

// The format's multiplier for a single row, or nullptr.
template <typename Format, bool kSm75>
__device__ auto OneRowMultiplier(const FewRowsMatMul& matmul, std::byte* memory,
                                 const uint4& zeros) {
  std::byte* inputs = memory + matmul.memory.inputs_offset;
  if constexpr (Format::kHasRuns) {
    constexpr DType kInputType = kSm75 ? DType::kF16 : Format::kType;
    return OneRowGrids<kInputType, kSm75>(
        matmul, reinterpret_cast<uint4*>(inputs),
        reinterpret_cast<float*>(memory + matmul.memory.input_scales_offset));
  } else if constexpr (kHasOneRowBlocks<Format>) {
    return OneRowBlocks<Format, kSm75>(matmul, SharedAddress(inputs), SharedAddress(&zeros));
  } else {
    return nullptr;
  }
}

template <typename Format, bool kSm75>
__global__ void __launch_bounds__(kMaxFewRowsWarps* kWarpSize, 2)
    FewRowsKernel(SPILLWAY_GRID_CONSTANT FewRowsMatMul matmul) {
  extern __shared__ __align__(128) std::byte memory[];
  __shared__ int2 tile_warps[kMaxFewRowsTiles];  // the first and last warp that work on a tile
  __shared__ uint32_t exponents[kFewRows];
  __shared__ uint4 zeros;
  constexpr bool kConverts = kSm75 && Format::kType == DType::kBF16;
  // An expert's gate and up matmul lets the next kernel start only once routing is done, so that
  // the down matmul may read its job without waiting.
  if (matmul.expert.place_rows != nullptr) AwaitEarlierKernels();
  // A matmul that leads others does this later, in NormaliseInputs.
  if (matmul.norm.rows == 0 || !matmul.op.leads_side_by_side) LetNextKernelStart();
  const FewRowsWork work(matmul);
  if (work.rows <= 0) {
    AwaitEarlierKernels();
    return;
  }
  const StripRun run = work.WarpRun();
  std::conditional_t<kSm75, RegisterStripQueue<Format>, AsyncStripQueue<Format, kFewRowsStages>>
      queue(matmul, run, memory);
  if (static_cast<int>(threadIdx.x) < work.tiles)
    tile_warps[threadIdx.x] = work.WarpsOn(threadIdx.x);
  // This is made before the wait for earlier kernels, since it has much to work out.
  auto one_row = OneRowMultiplier<Format, kSm75>(matmul, memory, zeros);
  constexpr bool kHasOneRow = !std::is_null_pointer_v<decltype(one_row)>;
  if constexpr (Format::kHasRuns)
    work.rows == 1 ? one_row.StageGrid(matmul) : Format::Prepare(matmul);
  PrefetchBias(matmul.op, matmul.matrix, work.first_tile, work.tiles);
  if (kConverts && threadIdx.x < kFewRows) exponents[threadIdx.x] = 0;
  if (kHasOneRowBlocks<Format> && threadIdx.x == 0) zeros = {};

  const HeldInputs inputs = {memory + matmul.memory.inputs_offset, matmul.memory.input_row_bytes,
                             work.first_strip * Format::kInputs, work.depth * Format::kInputs / 8};
  if (matmul.norm.rows > 0) {
    NormaliseInputs<Format::kType>(matmul, inputs);
  } else {
    AwaitEarlierKernels();
    CopyInputs(matmul, work, inputs);
  }
  __syncthreads();
  if constexpr (kConverts) ScaleIntoHalves(inputs, work.rows, exponents);

  const auto multiply_run = [&](auto multiplier) {
    auto* warp_sums = reinterpret_cast<float*>(memory + matmul.memory.sums_offset);
    // Later warps have later tiles, so tile + warp numbers the sums without a clash.
    int slot = run.tile - work.first_tile + Warp();
    int strip = run.strip - work.first_strip;
    for (int left = run.count; left > 0; ++slot, strip = 0) {
      const int end = min(work.depth, strip + left);
      left -= end - strip;
#pragma unroll 1
      for (; strip < end; ++strip) {
        multiplier.Multiply(queue.Front(), strip);
        queue.Pop();
      }
      float sums[2][4] = {};
      multiplier.TakeSums(sums);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int row = Lane() % 4 * 2 + i % 2;
        if (row >= work.rows) continue;
        const float gain =
            GainOf<Format>(kConverts) * (kConverts ? FactorIntoHalf(exponents[row]) : 1);
        warp_sums[(slot * work.rows + row) * kFewRowsSumFloats + i / 2 * 8 + Lane() / 4] =
            sums[i / 4][i % 4] * (1.0F / gain);
      }
    }
  };
  if (!kHasOneRow || work.rows > 1) {
    multiply_run(AnyRows<Format, kSm75>(matmul, inputs, work.rows));
  } else if constexpr (kHasOneRow) {
    if constexpr (Format::kHasRuns) {
      one_row.RoundInputs(inputs.pieces);
      __syncthreads();
    }
    multiply_run(one_row);
  }
  // The earlier matmul has the same workspace, and later kernels wait only for this one.
  if (matmul.follows_side_by_side) AwaitEarlierKernels();
  __syncthreads();
  FinishFewRows(matmul, work, reinterpret_cast<float*>(memory + matmul.memory.sums_offset),
                tile_warps);
}

auto FewRowsKernelFor(const LaunchContext& context, const TiledMatrix& matrix) {
  return WithStripFormat(matrix, [&]<typename Format>() {
    return context.cores == Cores::kSm75 ? FewRowsKernel<Format, true>
                                         : FewRowsKernel<Format, false>;
  });
}

}  // namespace

cudaError_t PreloadFewRowsMatMuls(const LaunchContext& context, const TiledMatrix& matrix) {
  return Preload(context, FewRowsKernelFor(context, matrix));
}

cudaError_t RunFewRowsMatMul(const LaunchContext& context, FewRowsMatMul matmul) {
  const FewRowsTiling& tiling = matmul.tiling;
  matmul.memory = LayOutFewRows(context, matmul.matrix, tiling, matmul.op.rows);
  const Grid grid = {dim3(CeilDiv(matmul.tiles, tiling.block_tiles), tiling.SplitsOf(matmul.matrix),
                          std::max(matmul.jobs.count, 1)),
                     tiling.warps * kWarpSize, matmul.memory.bytes};
  return Launch(context, FewRowsKernelFor(context, matmul.matrix), grid, matmul);
}

}  // namespace spillway::cuda
