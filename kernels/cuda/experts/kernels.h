#pragma once

#include "kernels/api/expert_ops.h"
#include "kernels/cuda/launch_context.h"

namespace spillway::cuda {

cudaError_t PreloadRouting(const LaunchContext& context);
cudaError_t RunRoute(const LaunchContext& context, const RouteOp& op);
cudaError_t RunCombine(const LaunchContext& context, const CombineOp& op);

size_t ExpertsWorkspaceBytes(const ExpertFormat& format, int choices);
cudaError_t RunExperts(const LaunchContext& context, const ExpertsOp& op);

}  // namespace spillway::cuda
