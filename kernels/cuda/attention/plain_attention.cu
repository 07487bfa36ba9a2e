// Attention for any head size on any card: a block for each row and head, a thread for each key
// while scoring and for each channel while adding values.

#include "kernels/cuda/attention/cached_vector.cuh"
#include "kernels/cuda/attention/kernels.h"
#include "kernels/cuda/primitives/block.cuh"
#include "kernels/cuda/primitives/launch.cuh"

namespace spillway::cuda {
namespace {

constexpr int kThreads = 128;

__device__ SequenceRows SequenceOfRow(const AttentionOp& op, int row) {
  __shared__ int found;
  for (int i = threadIdx.x; i < op.sequence_count; i += kThreads) {
    const int offset = row - op.sequences[i].first_row;
    if (offset >= 0 && offset < op.sequences[i].rows) found = i;
  }
  __syncthreads();
  return op.sequences[found];
}

template <KvFormat kFormat>
__global__ void PlainAttentionKernel(AttentionOp op) {
  extern __shared__ float query_and_sums[];
  __shared__ float scores[kThreads];
  __shared__ CachedVector<kFormat> values[kThreads];
  LetNextKernelStart();
  AwaitEarlierKernels();
  const int row = blockIdx.x;
  const int head = blockIdx.y;
  const int dim = op.shape.head_dim;
  float* query = query_and_sums;
  float* sums = query_and_sums + dim;
  for (int channel = threadIdx.x; channel < dim; channel += kThreads) {
    query[channel] = op.qkv[HeadOffset(op.shape, row, head) + channel] * op.scale;
    sums[channel] = 0;
  }
  const SequenceRows sequence = SequenceOfRow(op, row);
  const int position = sequence.length - sequence.rows + row - sequence.first_row;
  const int kv_head = head / (op.shape.heads / op.shape.kv_heads);

  float highest = -INFINITY;
  float weight_sum = 0;
  for (int first = FirstVisibleKey(op, position); first <= position; first += kThreads) {
    const int count = min(kThreads, position + 1 - first);
    const int token = min(first + static_cast<int>(threadIdx.x), position);
    const int page = op.pages[sequence.first_page + token / kPageTokens];
    const auto key = CachedVector<kFormat>::Key(op, page, kv_head, token % kPageTokens);
    float score = 0;
    for (int channel = 0; channel < dim; ++channel) score += query[channel] * key.One(channel);
    __syncthreads();
    scores[threadIdx.x] = score;
    values[threadIdx.x] = key.Value(op.shape);
    __syncthreads();
    float top = highest;
    for (int i = 0; i < count; ++i) top = fmaxf(top, scores[i]);
    const float rescale = __expf(highest - top);
    const float weight = static_cast<int>(threadIdx.x) < count ? __expf(score - top) : 0.0F;
    highest = top;
    weight_sum = weight_sum * rescale + BlockSum(weight);
    scores[threadIdx.x] = weight;
    __syncthreads();
    for (int channel = threadIdx.x; channel < dim; channel += kThreads) {
      float sum = sums[channel] * rescale;
      for (int i = 0; i < count; ++i) sum += scores[i] * values[i].One(channel);
      sums[channel] = sum;
    }
  }
  for (int channel = threadIdx.x; channel < dim; channel += kThreads) {
    StoreChannel(op, row, head * dim + channel, sums[channel] / weight_sum);
  }
}

}  // namespace

cudaError_t PreloadPlainAttention(const LaunchContext& context) {
  return Preload(context, PlainAttentionKernel<KvFormat::kF16>,
                 PlainAttentionKernel<KvFormat::kInt8>);
}

cudaError_t RunPlainAttention(const LaunchContext& context, const AttentionOp& op) {
  const Grid grid = {dim3(op.rows, op.shape.heads), kThreads, 2 * op.shape.head_dim * 4};
  return Launch(context,
                op.cache.format == KvFormat::kF16 ? PlainAttentionKernel<KvFormat::kF16>
                                                  : PlainAttentionKernel<KvFormat::kInt8>,
                grid, op);
}

}  // namespace spillway::cuda
