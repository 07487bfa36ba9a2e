#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/cuda/launch_context.h"
#include "kernels/cuda/matmul/operands.h"

namespace spillway::cuda {

using MatMulRunner = std::function<cudaError_t(const TiledMatrix&, const MatMulOp&)>;

struct MatMulVariant {
  std::string name;  // the kernel, then its tiling's fields
  MatMulRunner run;
};

// Every sensible kernel and tiling. The context must outlive them.
std::vector<MatMulVariant> MatMulVariants(const LaunchContext& context, const TiledMatrix& matrix,
                                          int rows);

}  // namespace spillway::cuda
