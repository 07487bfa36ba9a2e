// The ops that take each row on its own. In a decode step their cost is all latency, so they load
// what they can before waiting for the kernel ahead of them.

#include <algorithm>

#include "kernels/cuda/attention/addresses.cuh"
#include "kernels/cuda/attention/kv_codes.cuh"
#include "kernels/cuda/matmul/fragments.cuh"
#include "kernels/cuda/primitives/launch.cuh"
#include "kernels/cuda/small_ops/kernels.h"
#include "kernels/cuda/small_ops/rms_norm.cuh"

namespace spillway::cuda {
namespace {

constexpr int kRowThreads = 256;
constexpr int kNormThreads = 512;
constexpr int kNormRegisters = 8;          // values that a thread keeps between passes
constexpr int kWidestOrderedNorm = 16384;  // that shared memory holds on every card
constexpr int kRopeWarps = 4;

__device__ float TableValue(const EmbeddingTable& table, const uint32_t* grids, int row,
                            int column) {
  if (table.tiled.encoding.is_block())
    return BlockTiledWeight(table.tiled, table.tiled.strips, table.codebook, grids, row, column);
  if (table.tiled.strips != nullptr) return DenseTiledValue(table.tiled, row, column);
  const PlainMatrix& plain = table.plain;
  return LoadValue(plain.values, plain.dtype, static_cast<size_t>(row) * plain.inputs + column);
}

__global__ void EmbedKernel(EmbedOp op, int width, SPILLWAY_GRID_CONSTANT EmbeddingTable tokens,
                            SPILLWAY_GRID_CONSTANT EmbeddingTable positions,
                            const uint32_t* grids) {
  LetNextKernelStart();
  AwaitEarlierKernels();
  const int row = blockIdx.x;
  const int column = blockIdx.y * kRowThreads + threadIdx.x;
  if (column >= width) return;
  const int token = op.tokens[row];
  float value =
      op.scale * TableValue(tokens, grids, token < 0 ? op.slot_tokens[~token] : token, column);
  if (op.position_table != nullptr)
    value += TableValue(positions, grids, op.positions[row], column);
  op.output[static_cast<size_t>(row) * width + column] = value;
}

template <DType kType>
__global__ void __launch_bounds__(kNormThreads)
    FastRmsNormKernel(SPILLWAY_GRID_CONSTANT NormOp op) {
  extern __shared__ __align__(16) uint16_t ordered[];
  LetNextKernelStart();
  const RmsNorm<kNormRegisters / 4> norm(op, blockIdx.x);
  uint16_t* output = static_cast<uint16_t*>(op.output.data) + IndexOf(op.output, blockIdx.x, 0);
  AwaitEarlierKernels();
  norm.Write<kType>(op.output_places == nullptr ? output : ordered, 0, op.width);
  if (op.output_places == nullptr) return;
  __syncthreads();
  CopyHalves(ordered, output, op.width);
}

__global__ void __launch_bounds__(kNormThreads) NormKernel(NormOp op) {
  LetNextKernelStart();
  const int row = blockIdx.x;
  const int source_row = op.source_rows == nullptr ? row : op.source_rows[row];
  const float* input = op.input + static_cast<size_t>(source_row) * op.width;
  const auto column_at = [&](int place) {
    return op.output_order == nullptr ? place : op.output_order[place];
  };
  const auto bias_at = [&](int column) { return op.bias == nullptr ? 0.0F : op.bias[column]; };
  int columns[kNormRegisters];
  float weights[kNormRegisters];
  float biases[kNormRegisters];
  float values[kNormRegisters];
#pragma unroll
  for (int i = 0; i < kNormRegisters; ++i) {
    columns[i] = column_at(min(static_cast<int>(threadIdx.x + i * blockDim.x), op.width - 1));
    weights[i] = op.weight[columns[i]];
    biases[i] = bias_at(columns[i]);
  }
  AwaitEarlierKernels();
#pragma unroll
  for (int i = 0; i < kNormRegisters; ++i) values[i] = input[columns[i]];
  const auto for_each = [&](auto visit) {
    int place = threadIdx.x;
#pragma unroll
    for (int i = 0; i < kNormRegisters; ++i, place += blockDim.x) {
      if (place < op.width) visit(place, values[i], weights[i], biases[i]);
    }
    for (; place < op.width; place += blockDim.x) {
      const int column = column_at(place);
      visit(place, input[column], op.weight[column], bias_at(column));
    }
  };

  float mean = 0;
  if (op.kind == NormKind::kLayer) {
    for_each([&](int, float value, float, float) { mean += value; });
    mean = BlockSum(mean) / op.width;
  }
  float squares = 0;
  for_each([&](int, float value, float, float) { squares += (value - mean) * (value - mean); });
  const float scale = rsqrtf(BlockSum(squares) / op.width + op.epsilon);
  for_each([&](int place, float value, float weight, float bias) {
    StoreValue(op.output, row, place, (value - mean) * scale * weight + bias);
  });
}

__global__ void GateKernel(GateOp op) {
  LetNextKernelStart();
  AwaitEarlierKernels();
  const int column = blockIdx.y * kRowThreads + threadIdx.x;
  if (column >= op.width) return;
  const float* gate = op.gate_and_up + static_cast<size_t>(blockIdx.x) * 2 * op.width + column;
  StoreValue(op.output, blockIdx.x, column, Activate(op.activation, gate[0]) * gate[op.width]);
}

// One warp quantizes a finished key or value into the cache.
__device__ void CacheAsInt8(const RopeKvOp& op, const float* channels, int cached_head, int page,
                            int slot) {
  const int dim = op.shape.head_dim;
  const bool has_offsets = op.key_offsets != nullptr && cached_head < op.shape.kv_heads;
  std::byte* block = Int8Block(op.cache, op.shape, page, cached_head);
  for (int first = 0; first < dim; first += kKvGroupChannels) {
    const int channel = first + Lane();
    float value = 0;
    if (channel < dim)
      value =
          channels[channel] - (has_offsets ? op.key_offsets[cached_head * dim + channel] : 0.0F);
    const Int8Channel quantized(value);
    if (channel < dim) quantized.Store(block, dim, slot, channel);
  }
}

// A warp takes one head of one row. For kInt8, it gathers a key or value in shared memory first.
template <KvFormat kFormat>
__global__ void RopeKvKernel(RopeKvOp op) {
  extern __shared__ float gathered[];
  LetNextKernelStart();
  const HeadShape shape = op.shape;
  const int row = blockIdx.x;
  const int head = blockIdx.y * kRopeWarps + Warp();
  const bool is_query = head < shape.heads;
  const bool is_value = head >= shape.heads + shape.kv_heads;
  const int position = op.positions[row];
  const int page = op.row_pages[row];
  const int pairs = is_value ? 0 : op.rotary_dim / 2;
  const auto rotation_of = [&](int pair) {
    float2 rotation = {};
    if (pair < pairs)
      sincosf(static_cast<float>(position) * op.frequencies[pair], &rotation.y, &rotation.x);
    return float2{rotation.x * op.rotary_scale, rotation.y * op.rotary_scale};
  };
  const float2 early_rotations[2] = {rotation_of(Lane()), rotation_of(Lane() + kWarpSize)};
  AwaitEarlierKernels();
  if (head >= shape.heads + 2 * shape.kv_heads) return;

  float* channels = op.qkv + HeadOffset(shape, row, head);
  const float* norm = is_value ? nullptr : is_query ? op.query_norm : op.key_norm;
  float scale = 1;
  if (norm != nullptr) {
    float squares = 0;
    for (int i = Lane(); i < shape.head_dim; i += kWarpSize) squares += channels[i] * channels[i];
    scale = rsqrtf(WarpSum(squares) / shape.head_dim + op.norm_epsilon);
    __syncwarp();
  }
  // Value heads follow key heads in a page, as they do in a row.
  [[maybe_unused]] __half* cached =
      PageKeys(op.cache, shape, page, head - shape.heads) + position % kPageTokens * shape.head_dim;
  const auto load = [&](int i) {
    return norm == nullptr ? channels[i] : channels[i] * scale * norm[i];
  };
  const auto store = [&](int i, float value) {
    if (is_query) {
      channels[i] = value;
    } else if constexpr (kFormat == KvFormat::kInt8) {
      gathered[Warp() * shape.head_dim + i] = value;
    } else {
      cached[i] = __float2half_rn(ClampToHalf(value));
    }
  };
  const auto first_of = [&](int pair) { return op.adjacent_pairs ? 2 * pair : pair; };
  const int partner = op.adjacent_pairs ? 1 : pairs;
  const auto rotate = [&](int pair, float2 value, float2 rotation) {
    store(first_of(pair), value.x * rotation.x - value.y * rotation.y);
    store(first_of(pair) + partner, value.y * rotation.x + value.x * rotation.y);
  };
  const auto load_pair = [&](int pair) {
    return pair < pairs ? float2{load(first_of(pair)), load(first_of(pair) + partner)} : float2{};
  };
  const float2 early_values[2] = {load_pair(Lane()), load_pair(Lane() + kWarpSize)};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (Lane() + i * kWarpSize < pairs)
      rotate(Lane() + i * kWarpSize, early_values[i], early_rotations[i]);
  }
  for (int pair = Lane() + 2 * kWarpSize; pair < pairs; pair += kWarpSize) {
    rotate(pair, load_pair(pair), rotation_of(pair));
  }
  constexpr int kBatch = 4;  // loads in flight together
  for (int first = 2 * pairs + Lane(); first < shape.head_dim; first += kBatch * kWarpSize) {
    float values[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      values[i] = first + i * kWarpSize < shape.head_dim ? load(first + i * kWarpSize) : 0.0F;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * kWarpSize < shape.head_dim) store(first + i * kWarpSize, values[i]);
    }
  }
  if constexpr (kFormat == KvFormat::kInt8) {
    if (is_query) return;
    __syncwarp();
    CacheAsInt8(op, gathered + Warp() * shape.head_dim, head - shape.heads, page,
                position % kPageTokens);
  }
}

}  // namespace

cudaError_t GetCompiledCapability(int* capability) {
  cudaFuncAttributes attributes = {};
  const cudaError_t error = cudaFuncGetAttributes(&attributes, NormKernel);
  *capability = attributes.ptxVersion;
  return error;
}

cudaError_t PreloadRowOps(const LaunchContext& context) {
  return Preload(context, EmbedKernel, NormKernel, FastRmsNormKernel<DType::kF16>,
                 FastRmsNormKernel<DType::kBF16>, GateKernel, RopeKvKernel<KvFormat::kF16>,
                 RopeKvKernel<KvFormat::kInt8>);
}

cudaError_t RunEmbed(const LaunchContext& context, const EmbedOp& op, int width,
                     const EmbeddingTable& tokens, const EmbeddingTable& positions) {
  return Launch(context, EmbedKernel, {dim3(op.rows, CeilDiv(width, kRowThreads)), kRowThreads}, op,
                width, tokens, positions, context.grids);
}

bool IsFastRmsNorm(const NormOp& op) {
  const bool can_order = op.output_places != nullptr && op.width <= kWidestOrderedNorm;
  return (op.output_order == nullptr || can_order) && op.kind == NormKind::kRms &&
         op.bias == nullptr && op.width % 4 == 0 && op.output.dtype != DType::kF32 &&
         op.output.stride % 4 == 0 &&
         reinterpret_cast<uintptr_t>(op.output.data) % sizeof(uint2) == 0;
}

cudaError_t RunNorm(const LaunchContext& context, const NormOp& op) {
  const int threads =
      std::min(RoundUp(CeilDiv(op.width, kNormRegisters), kWarpSize), int{kNormThreads});
  if (!IsFastRmsNorm(op)) return Launch(context, NormKernel, {dim3(op.rows), threads}, op);
  const auto fast = op.output.dtype == DType::kF16 ? FastRmsNormKernel<DType::kF16>
                                                   : FastRmsNormKernel<DType::kBF16>;
  return Launch(context, fast,
                {dim3(op.rows), threads, op.output_places == nullptr ? 0 : 2 * op.width}, op);
}

cudaError_t RunGate(const LaunchContext& context, const GateOp& op) {
  return Launch(context, GateKernel, {dim3(op.rows, CeilDiv(op.width, kRowThreads)), kRowThreads},
                op);
}

cudaError_t RunRopeKv(const LaunchContext& context, const RopeKvOp& op) {
  const int heads = op.shape.heads + 2 * op.shape.kv_heads;
  Grid grid = {dim3(op.rows, CeilDiv(heads, kRopeWarps)), kRopeWarps * kWarpSize};
  if (op.cache.format == KvFormat::kF16)
    return Launch(context, RopeKvKernel<KvFormat::kF16>, grid, op);
  grid.shared_bytes = kRopeWarps * op.shape.head_dim * 4;
  return Launch(context, RopeKvKernel<KvFormat::kInt8>, grid, op);
}

}  // namespace spillway::cuda
