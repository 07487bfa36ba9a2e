#pragma once

#include "kernels/cuda/primitives/block.cuh"
#include "kernels/cuda/primitives/numbers.cuh"

namespace spillway::cuda {

// A whole block takes one row of an op for which IsFastRmsNorm holds, four columns (a quad) at a
// time. A thread keeps its first kKept quads between the two passes.
template <int kKept>
class RmsNorm {
 public:
  // Needs nothing from earlier kernels.
  __device__ RmsNorm(const NormOp& op, int row) : op_(op), quads_(op.width / 4) {
    const size_t source = op.source_rows == nullptr ? row : op.source_rows[row];
    input_ = reinterpret_cast<const float4*>(op.input + source * op.width);
#pragma unroll
    for (int i = 0; i < kKept; ++i) {
      weights_[i] = WeightsOf(KeptQuad(i));
      places_[i] = PlacesOf(KeptQuad(i));
    }
  }

  // Writes the `count` places from `first` on, both multiples of 4. With an output order, `target`
  // should be shared memory, since scattered writes to global memory are slow.
  template <DType kType>
  __device__ void Write(uint16_t* target, int first, unsigned count) const {
    float4 values[kKept];
    // These loads bypass the L1 cache, which may be stale in a kernel that has not waited.
#pragma unroll
    for (int i = 0; i < kKept; ++i) values[i] = __ldcg(input_ + KeptQuad(i));
    const auto for_each = [&](auto visit) {
      int quad = threadIdx.x;
#pragma unroll
      for (int i = 0; i < kKept; ++i, quad += blockDim.x) {
        if (quad < quads_) visit(places_[i], values[i], weights_[i]);
      }
#pragma unroll 1
      for (; quad < quads_; quad += blockDim.x)
        visit(PlacesOf(quad), __ldcg(input_ + quad), WeightsOf(quad));
    };
    float squares = 0;
    for_each([&](int4, float4 value, float4) {
      squares += value.x * value.x + value.y * value.y + value.z * value.z + value.w * value.w;
    });
    const float scale = rsqrtf(BlockSum(squares) / op_.width + op_.epsilon);
    for_each([&](int4 places, float4 value, float4 weight) {
      const uint2 pairs = {PackPair(kType, value.x * scale * weight.x, value.y * scale * weight.y),
                           PackPair(kType, value.z * scale * weight.z, value.w * scale * weight.w)};
      const auto store = [&]<typename T>(int place, T bits) {
        const unsigned index = place - first;
        if (index < count) *reinterpret_cast<T*>(target + index) = bits;
      };
      if (op_.output_places == nullptr) return store(places.x, pairs);
      store(places.x, static_cast<uint16_t>(pairs.x));
      store(places.y, static_cast<uint16_t>(pairs.x >> 16));
      store(places.z, static_cast<uint16_t>(pairs.y));
      store(places.w, static_cast<uint16_t>(pairs.y >> 16));
    });
  }

 private:
  __device__ int KeptQuad(int i) const {
    return min(static_cast<int>(threadIdx.x + i * blockDim.x), quads_ - 1);
  }

  __device__ float4 WeightsOf(int quad) const {
    return reinterpret_cast<const float4*>(op_.weight)[quad];
  }

  // Without an order, only the first is set.
  __device__ int4 PlacesOf(int quad) const {
    return op_.output_places == nullptr ? int4{4 * quad}
                                        : reinterpret_cast<const int4*>(op_.output_places)[quad];
  }

  const NormOp& op_;
  int quads_;
  const float4* input_;
  int4 places_[kKept];
  float4 weights_[kKept];
};

// `count` is a multiple of 4.
__device__ inline void CopyHalves(const uint16_t* source, uint16_t* target, int count) {
  for (int quad = threadIdx.x; quad < count / 4; quad += blockDim.x)
    reinterpret_cast<uint2*>(target)[quad] = reinterpret_cast<const uint2*>(source)[quad];
}

}  // namespace spillway::cuda
