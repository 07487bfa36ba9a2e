#pragma once

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/numbers.cuh"

namespace spillway::cuda {

// A whole block takes one row of an op that IsUsualNorm, four places at a time. A thread keeps its
// first kKept quads between the two passes.
template <int kKept>
class RmsNorm {
 public:
  // Needs nothing from earlier kernels.
  __device__ RmsNorm(const NormOp& op, int row)
      : op_(op),
        quads_(op.width / 4),
        input_(op.input +
               static_cast<size_t>(op.source_rows == nullptr ? row : op.source_rows[row]) *
                   op.width) {
#pragma unroll
    for (int i = 0; i < kKept; ++i) {
      columns_[i] = ColumnsOf(min(static_cast<int>(threadIdx.x + i * blockDim.x), quads_ - 1));
      weights_[i] = Load(op.weight, columns_[i]);
    }
  }

  // Calls `store(quad, its four values in kType)` for this thread's quads.
  template <DType kType, typename Store>
  __device__ void Apply(Store store) const {
    float4 values[kKept];
#pragma unroll
    for (int i = 0; i < kKept; ++i) values[i] = Load(input_, columns_[i]);
    const auto for_each = [&](auto visit) {
      int quad = threadIdx.x;
#pragma unroll
      for (int i = 0; i < kKept; ++i, quad += blockDim.x) {
        if (quad < quads_) visit(quad, values[i], weights_[i]);
      }
#pragma unroll 1
      for (; quad < quads_; quad += blockDim.x) {
        const int4 columns = ColumnsOf(quad);
        visit(quad, Load(input_, columns), Load(op_.weight, columns));
      }
    };
    float squares = 0;
    for_each([&](int, float4 value, float4) {
      squares += value.x * value.x + value.y * value.y + value.z * value.z + value.w * value.w;
    });
    const float scale = rsqrtf(BlockSum(squares) / op_.width + op_.epsilon);
    for_each([&](int quad, float4 value, float4 weight) {
      store(quad, uint2{PackPair(kType, value.x * scale * weight.x, value.y * scale * weight.y),
                        PackPair(kType, value.z * scale * weight.z, value.w * scale * weight.w)});
    });
  }

 private:
  // Without an order, only the first is set.
  __device__ int4 ColumnsOf(int quad) const {
    return op_.output_order == nullptr ? int4{4 * quad}
                                       : reinterpret_cast<const int4*>(op_.output_order)[quad];
  }

  __device__ float4 Load(const float* row, int4 columns) const {
    if (op_.output_order == nullptr) return *reinterpret_cast<const float4*>(row + columns.x);
    return {row[columns.x], row[columns.y], row[columns.z], row[columns.w]};
  }

  const NormOp& op_;
  int quads_;
  const float* input_;
  int4 columns_[kKept];
  float4 weights_[kKept];
};

}  // namespace spillway::cuda
