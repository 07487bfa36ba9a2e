#pragma once

#include "kernels/api/solver/lane_math.h"

#if defined(__CUDACC__)
#define SPILLWAY_UNROLL_FULLY _Pragma("unroll")
#else
#define SPILLWAY_UNROLL_FULLY _Pragma("GCC unroll 8")
#endif

namespace spillway {

// Works down a triangular system of at most kSolverBlock rows.
template <typename Lanes>
class Substitution {
  using Math = LaneMath<Lanes>;
  using Floats = typename Math::Floats;

 public:
  // results[k] = step(k, the sum over j < k of results[j] * matrix[j * down + k * across]), for
  // each k in turn. Several sums are formed at once, to share loads and hide latency.
  template <typename Step>
  SPILLWAY_HOST_DEVICE static void Run(int count, const float* matrix, ptrdiff_t down,
                                       ptrdiff_t across, const Step& step) {
    constexpr int kAtOnce = 8;
    Floats results[kSolverBlock];
    int first = 0;
    for (; first + kAtOnce <= count; first += kAtOnce) {
      RunSome<kAtOnce>(first, matrix + first * across, down, across, step, results);
    }
    for (; first < count; ++first) {
      RunSome<1>(first, matrix + first * across, down, across, step, results);
    }
  }

 private:
  template <int kCount, typename Step>
  SPILLWAY_HOST_DEVICE static void RunSome(int first, const float* matrix, ptrdiff_t down,
                                           ptrdiff_t across, const Step& step, Floats* results) {
    Floats sums[kCount] = {};
    for (int j = 0; j < first; ++j) {
      SPILLWAY_UNROLL_FULLY
      for (int k = 0; k < kCount; ++k) {
        sums[k] = Lanes::MulAdd(results[j], Math::Splat(matrix[j * down + k * across]), sums[k]);
      }
    }
    SPILLWAY_UNROLL_FULLY
    for (int j = 0; j < kCount; ++j) {
      const Floats result = results[first + j] = step(first + j, sums[j]);
      SPILLWAY_UNROLL_FULLY
      for (int k = j + 1; k < kCount; ++k) {
        sums[k] =
            Lanes::MulAdd(result, Math::Splat(matrix[(first + j) * down + k * across]), sums[k]);
      }
    }
  }
};

}  // namespace spillway
