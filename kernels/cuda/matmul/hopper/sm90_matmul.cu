#include <cuda.h>

#include <utility>

#include "kernels/cuda/driver.h"
#include "kernels/cuda/matmul/epilogue.cuh"
#include "kernels/cuda/matmul/few_rows/strip_queue.cuh"
#include "kernels/cuda/matmul/hopper/sm90_matmul.h"
#include "kernels/cuda/primitives/hopper.cuh"
#include "kernels/cuda/primitives/launch.cuh"

namespace spillway::cuda {
namespace {

constexpr int kBoxInputs = 64;  // the widest TMA box that can be swizzled

// A ring of stages that TMA fills with the block's inputs. The last warp to finish a stage refills
// it.
template <int kRows>
class InputRing {
 public:
  static constexpr int kBoxBytes = kRows * kBoxInputs * 2;
  static constexpr int kStageBytes = 2 * kBoxBytes;

  // The block must call __syncthreads before any other member.
  __device__ InputRing(const CUtensorMap& map, uint32_t memory, int stages, int first, int end)
      : map_(map), memory_(memory), stages_(stages), front_(first), end_(end) {
    if (static_cast<int>(threadIdx.x) >= stages) return;
    FinishedWarps()[threadIdx.x] = 0;
    MbarrierInit(Barrier(threadIdx.x));
    PrefetchTensorMap(&map);
  }

  __device__ void Start() const {
    for (int stage = 0; threadIdx.x == 0 && stage < stages_; ++stage) Fetch(front_ + stage, stage);
    __syncwarp();
  }

  __device__ uint64_t AwaitFront() const {
    MbarrierWait(Barrier(stage_), parity_);
    return WgmmaDescriptor(memory_ + stage_ * kStageBytes);
  }

  // What to add to AwaitFront's result for the stage's inputs from `input` on.
  __device__ static int Offset(int input) {
    return (input / kBoxInputs * kBoxBytes + input % kBoxInputs * 2) / 16;
  }

  __device__ void Pop() {
    finished_before_ = 0;
    if (Lane() == 0 && front_ + stages_ < end_)
      finished_before_ = atomicInc(FinishedWarps() + stage_, WarpCount() - 1);
    ++front_;
    if (++stage_ < stages_) return;
    stage_ = 0;
    parity_ ^= 1;
  }

  // Follows each Pop, a little later, so that the warp does not wait for Pop's atomic.
  __device__ void Refill() const {
    if (finished_before_ == WarpCount() - 1)
      Fetch(front_ - 1 + stages_, stage_ == 0 ? stages_ - 1 : stage_ - 1);
    __syncwarp();
  }

 private:
  __device__ static uint32_t Barrier(int stage) {
    __shared__ uint64_t barriers[kMaxSm90InputStages];
    return SharedAddress(barriers + stage);
  }

  __device__ static unsigned* FinishedWarps() {
    __shared__ unsigned counts[kMaxSm90InputStages];
    return counts;
  }

  __device__ void Fetch(int index, int stage) const {
    if (index >= end_) return;
    MbarrierExpectBytes(Barrier(stage), kStageBytes);
#pragma unroll
    for (int box = 0; box < 2; ++box) {
      TmaLoad(memory_ + stage * kStageBytes + box * kBoxBytes, &map_,
              index * kSm90StageInputs + box * kBoxInputs, blockIdx.y * kRows, Barrier(stage));
    }
  }

  const CUtensorMap& map_;
  uint32_t memory_;
  int stages_;
  int front_;
  int end_;
  int stage_ = 0;
  uint32_t parity_ = 0;
  int finished_before_ = 0;
};

// Each two steps are decoded while the two before them are multiplied. No wgmma is left in flight
// at the end of the stage, since ptxas would then serialize them all.
template <typename Format, int kRows>
__device__ void MultiplyStage(const Operands& operands,
                              AsyncStripQueue<Format, Sm90WeightStages(kRows)>& weights,
                              InputRing<kRows>& inputs, float (&sums)[2][kRows / 2]) {
  uint64_t descriptor = 0;
#pragma unroll
  for (int first = 0; first < kSm90StageInputs; first += Format::kInputs) {
    auto reader = ReaderOf<Format>(operands, weights.Front());
#pragma unroll
    for (int step = 0; step < Format::kSteps; step += 2) {
      WeightChunk decoded = reader.DecodeChunk(step);
#pragma unroll
      for (int i = 0; i < 4; ++i) FenceRegisters(decoded.steps[i / 2].fragments[i % 2]);
      const int input = first + step * kStepInputs;
      if (input == 0) descriptor = inputs.AwaitFront();
      WgmmaFence();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        Wgmma<Format::kType>(sums[i % 2], decoded.steps[i / 2].fragments[i % 2],
                             descriptor + inputs.Offset(input + i / 2 * kStepInputs));
      }
      WgmmaCommit();
      if (input == 0) inputs.Refill();
      if (step + 2 == Format::kSteps) weights.Pop();
      if (input + 2 * kStepInputs < kSm90StageInputs) WgmmaWait<1>();
    }
  }
  WgmmaWait<0>();
}

// The blocks of a cluster have left their sums in shared memory. Each finishes a share of them.
[[maybe_unused]] __device__ void FinishInCluster(const Operands& operands, const float* sums,
                                                 int block_rows) {
  const int quads = WarpCount() * kTileOutputs / 4;
  const int quad = threadIdx.x % quads;
  const int output = (blockIdx.z * quads + quad) * 4;
  const int first_row = blockIdx.y * block_rows;
  const int rows =
      output < operands.matrix.outputs ? min(block_rows, operands.op.rows - first_row) : 0;
  constexpr int kRowsAtOnce = kWarpSize * 4 / kTileOutputs;
  const int splits = gridDim.x;
  const auto* own_sums = reinterpret_cast<const float4*>(sums) + quad;
  splits == 1 ? __syncthreads() : SyncCluster();
#pragma unroll 1
  for (int row = blockIdx.x + splits * (threadIdx.x / quads); row < rows;
       row += splits * kRowsAtOnce) {
    const float4* own = own_sums + row * (quads + 1);
    float4 total = *own;
    if (splits > 1) {
      float4 parts[kMaxSm90Splits];
#pragma unroll
      for (int i = 0; i < kMaxSm90Splits; ++i)
        parts[i] = i < splits ? LoadFromBlock(SharedAddress(own), i) : float4{};
      total = {};
#pragma unroll
      for (const float4& part : parts) AddScaled(total, part);
    }
    FinishTileRows(operands.op, operands.matrix, first_row + row, output, total);
  }
  if (splits == 1) return;
  // Shared memory must outlast its readers.
  __syncwarp();
  SyncClusterRelaxed();
}

template <typename Format, int kRows>
__global__ void __launch_bounds__(kRows <= 32 ? 512
                                              : MaxSm90Groups(kRows) * kWarpgroupWarps * kWarpSize,
                                  1)
    Sm90Kernel(SPILLWAY_GRID_CONSTANT CUtensorMap input_map,
               SPILLWAY_GRID_CONSTANT Operands operands, Sm90Tiling tiling) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(128) std::byte unaligned[];
  constexpr int kStageStrips = kSm90StageInputs / Format::kInputs;
  LetNextKernelStart();
  std::byte* memory = unaligned + (0 - SharedAddress(unaligned)) % kSm90Alignment;
  const int all_stages = operands.strips_per_tile / kStageStrips;
  const int first = all_stages * blockIdx.x / gridDim.x;
  const int end = all_stages * (blockIdx.x + 1) / gridDim.x;
  // A warp past the last tile repeats it, since all four of a warpgroup must take part.
  const StripRun run = {
      .matrix = operands.matrix.strips,
      .tile = min(static_cast<int>(blockIdx.z) * WarpCount() + Warp(), operands.matrix.tiles() - 1),
      .strip = first * kStageStrips,
      .end_strip = INT_MAX,
      .count = (end - first) * kStageStrips};
  AsyncStripQueue<Format, Sm90WeightStages(kRows)> weights(
      operands, run, memory + tiling.input_stages * InputRing<kRows>::kStageBytes);
  InputRing<kRows> inputs(input_map, SharedAddress(memory), tiling.input_stages, first, end);
  PrefetchBias(operands.op, operands.matrix, blockIdx.z * WarpCount(), WarpCount());
  __syncthreads();
  AwaitEarlierKernels();
  inputs.Start();

  float sums[2][kRows / 2] = {};
  FenceRegisters(sums[0]);
  FenceRegisters(sums[1]);
#pragma unroll 1
  for (int stage = first; stage < end; ++stage) {
    MultiplyStage<Format>(operands, weights, inputs, sums);
    inputs.Pop();
  }
  FenceRegisters(sums[0]);
  FenceRegisters(sums[1]);

  __syncthreads();
  const int row_floats = WarpCount() * kTileOutputs + 4;
  float* lane_sums = reinterpret_cast<float*>(memory) + Lane() % 4 * 2 * row_floats +
                     Warp() * kTileOutputs + Lane() / 4;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i)
      lane_sums[(i / 4 * 8 + i % 2) * row_floats + half * 16 + i / 2 % 2 * 8] =
          sums[half][i] / GainOf<Format>();
  }
  FinishInCluster(operands, reinterpret_cast<const float*>(memory), kRows);
#endif
}

using Sm90KernelPointer = void (*)(CUtensorMap, Operands, Sm90Tiling);

Sm90KernelPointer Sm90KernelFor(const TiledMatrix& matrix, int block_rows) {
  return WithStripFormat(matrix, [&]<typename Format>() -> Sm90KernelPointer {
    if constexpr (requires { requires !HasSm90Kernels(Format::kKind); }) {
      return nullptr;
    } else {
      if (block_rows == 16) return Sm90Kernel<Format, 16>;
      if (block_rows == 32) return Sm90Kernel<Format, 32>;
      return block_rows == 64 ? Sm90Kernel<Format, 64> : Sm90Kernel<Format, 128>;
    }
  });
}

bool EncodeInputTensorMap(const Operands& operands, int block_rows, CUtensorMap& map) {
  static const auto encode =
      FindInDriver<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  const MatMulOp& op = operands.op;
  const cuuint64_t sizes[2] = {static_cast<cuuint64_t>(operands.matrix.inputs),
                               static_cast<cuuint64_t>(op.rows)};
  const cuuint64_t row_bytes = op.input.stride * sizeof(uint16_t);
  const cuuint32_t box[2] = {kBoxInputs, static_cast<cuuint32_t>(block_rows)};
  const cuuint32_t steps[2] = {1, 1};
  return encode != nullptr && encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, op.input.data, sizes,
                                     &row_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                     CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                     CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

}  // namespace

cudaError_t PreloadSm90MatMuls(const LaunchContext& context, const TiledMatrix& matrix) {
  LaunchContext roomy = context;
  roomy.shared_bytes_limit = kSm90SharedBytes + 1024;
  const auto kernel = [&](int rows) { return Sm90KernelFor(matrix, rows); };
  return Preload(roomy, kernel(16), kernel(32), kernel(64), kernel(128));
}

cudaError_t RunSm90MatMul(const LaunchContext& context, const Operands& operands,
                          const Sm90Tiling& tiling) {
  CUtensorMap input_map;
  if (!EncodeInputTensorMap(operands, tiling.block_rows, input_map)) return cudaErrorInvalidValue;
  const int warps = tiling.groups * kWarpgroupWarps;
  Grid grid = {dim3(tiling.splits, CeilDiv(operands.op.rows, tiling.block_rows),
                    CeilDiv(operands.matrix.tiles(), warps)),
               warps * kWarpSize, Sm90SharedBytes(operands.matrix, tiling), tiling.splits};
  // Blocks that are launched early land wherever there is room. Taking over half of the shared
  // memory keeps two wide ones from sharing a multiprocessor while another has none.
  if (tiling.groups > 1 &&
      std::cmp_less_equal(grid.blocks.x * grid.blocks.y * grid.blocks.z, context.multiprocessors))
    grid.shared_bytes = std::max(grid.shared_bytes, context.multiprocessor_shared_bytes / 2);
  return Launch(context, Sm90KernelFor(operands.matrix, tiling.block_rows), grid, input_map,
                operands, tiling);
}

}  // namespace spillway::cuda
