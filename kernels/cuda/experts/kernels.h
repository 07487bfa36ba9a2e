#pragma once

#include "kernels/api/expert_ops.h"
#include "kernels/cuda/launch_context.h"

namespace spillway::cuda {

cudaError_t PreloadRouting(const LaunchContext& context);
cudaError_t RunRoute(const LaunchContext& context, const RouteOp& op);
cudaError_t RunCombine(const LaunchContext& context, const CombineOp& op);

// The jobs of one launch. Listed ones travel as its arguments, which saves a copy and its latency.
struct JobList {
  const ExpertJob* routed = nullptr;
  int count = 0;
  std::array<ExpertJob, 64> listed;
};

// One of a record's two products, over the places of some jobs.
struct ExpertProduct {
  TiledMatrix matrix;
  size_t matrix_offset = 0;  // in a record
  size_t order_offset = 0;   // 0 if there is no input order
  int choices = 0;
  int job_rows = 0;
  const int32_t* place_rows = nullptr;  // without it, the input has a row for each slice and place
  MatMulOp rows;                        // the input, the epilogue and the output
};

cudaError_t PreloadTiledExperts(const LaunchContext& context);
cudaError_t RunTiledExperts(const LaunchContext& context, const ExpertProduct& product,
                            const JobList& jobs);
cudaError_t PreloadPlainExperts(const LaunchContext& context);
cudaError_t RunPlainExperts(const LaunchContext& context, const ExpertProduct& product,
                            const JobList& jobs);

size_t HiddenBytes(const ExpertFormat& format, int choices);
cudaError_t RunExperts(const LaunchContext& context, const ExpertsOp& op);

}  // namespace spillway::cuda
