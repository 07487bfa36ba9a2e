#pragma once

#include <memory>

#include "kernels/api/solver.h"
#include "kernels/cuda/launch_context.h"
#include "kernels/cuda/matmul/cublas/cublas.h"
#include "kernels/cuda/queue.h"

namespace spillway::cuda {

// Loads its kernels. `cublas` may be null. It and the queue must outlive the result.
std::unique_ptr<Solver> MakeCudaSolver(const LaunchContext& context, Queue& queue,
                                       const Cublas* cublas);

}  // namespace spillway::cuda
