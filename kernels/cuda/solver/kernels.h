#pragma once

#include "kernels/api/solver.h"
#include "kernels/cuda/launch_context.h"

namespace spillway::cuda {

cudaError_t PreloadSolverGemm(const LaunchContext& context);
cudaError_t RunSolverGemm(const LaunchContext& context, const GemmOp& op);

cudaError_t PreloadSolverOps(const LaunchContext& context);
cudaError_t RunMagnitudes(const LaunchContext& context, const MagnitudesOp& op);
cudaError_t RunFactorBlock(const LaunchContext& context, const FactorBlockOp& op);
cudaError_t RunElementOp(const LaunchContext& context, const ElementOp& op);
cudaError_t RunColumnOp(const LaunchContext& context, const ColumnOp& op);

}  // namespace spillway::cuda
