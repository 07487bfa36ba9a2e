#pragma once

#include <cuda_runtime_api.h>
#include <library_types.h>

#include <memory>

#include "kernels/api/ops.h"

namespace spillway {
struct GemmOp;
}  // namespace spillway

namespace spillway::cuda {

// cuBLAS, opened at run time so that it need not be installed or shipped.
class Cublas {
 public:
  // Null if the library is missing or cannot multiply on the current card. Takes a second or so.
  static std::unique_ptr<Cublas> Open(cudaStream_t stream);
  ~Cublas();

  struct Gemm {
    int rows = 0;
    int outputs = 0;
    int inputs = 0;
    DType dtype = DType::kF16;      // of the weights and the input
    const void* weights = nullptr;  // [outputs][inputs]
    const void* input = nullptr;    // [rows][inputs]
    float* sums = nullptr;
    int sums_stride = 0;
    bool accumulate = false;
  };
  [[nodiscard]] bool Multiply(const Gemm& gemm) const;
  // For an op without diagonal blocks. It ignores lower_triangle, and never rounds float32
  // operands.
  [[nodiscard]] bool Run(const GemmOp& op) const;

 private:
  using GemmEx = int (*)(void*, int, int, int, int, int, const void*, const void*, cudaDataType,
                         int, const void*, cudaDataType, int, const void*, void*, cudaDataType, int,
                         int, int);
  using Destroy = int (*)(void*);

  [[nodiscard]] bool WarmUp(cudaStream_t stream) const;

  void* handle_ = nullptr;
  GemmEx gemm_ = nullptr;
  Destroy destroy_ = nullptr;
};

}  // namespace spillway::cuda
