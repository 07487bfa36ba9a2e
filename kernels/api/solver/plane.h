#pragma once

#include <cstddef>

#include "base/sizes.h"
#include "kernels/api/ops.h"

// Marks arithmetic that is compiled for both the CPU and CUDA.
#if defined(__CUDACC__)
#define SPILLWAY_HOST_DEVICE __host__ __device__
#else
#define SPILLWAY_HOST_DEVICE
#endif

namespace spillway {

// A row-major float32 matrix in device memory. The quantizers hold weights as [inputs][outputs], so
// that neighbouring lanes work on neighbouring outputs.
struct Plane {
  float* data = nullptr;
  int stride = 0;

  [[nodiscard]] constexpr float* at(int row, int column = 0) const {
    return data + static_cast<ptrdiff_t>(row) * stride + column;
  }
  [[nodiscard]] constexpr Plane From(int row, int column = 0) const {
    return {at(row, column), stride};
  }
  [[nodiscard]] constexpr Rows rows() const { return {data, DType::kF32, stride}; }
};

// An op has a task for each row and column of its extent, which may run in any order.
struct Extent {
  int rows = 0;
  int columns = 0;
};

// The most rows that depend on each other within one op.
inline constexpr int kSolverBlock = 128;

inline constexpr int kColumnMultiple = 32;

// Pads to whole vectors, and avoids strides that would map a column onto only a few cache sets.
constexpr int PaddedColumns(int columns) {
  const int padded = RoundUp(columns, kColumnMultiple);
  return padded % 256 == 0 ? padded + kColumnMultiple : padded;
}

}  // namespace spillway
