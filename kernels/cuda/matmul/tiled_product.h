#pragma once

// Products with a TiledMatrix: one matrix for all rows, or a record for each job.

#include "kernels/api/expert_ops.h"
#include "kernels/cuda/matmul/tiling.h"

namespace spillway::cuda {

// Listed jobs travel as a kernel's arguments, which saves a copy and its latency.
struct JobList {
  const ExpertJob* routed = nullptr;
  int count = 0;
  std::array<ExpertJob, 64> listed;
};

// Which of a record's two matrices a product is with.
struct RecordPart {
  size_t matrix_offset = 0;
  size_t order_offset = 0;  // 0 if there is no input order
  int choices = 0;
  const int32_t* place_rows = nullptr;  // without it, the input has a row for each slice and place
};

// A kernel's arguments. Sizes that would cost a division in every thread are worked out here.
struct Product {
  MatMulOp op;
  TiledMatrix matrix;
  Tiling tiling;
  RecordPart part;
  uint32_t* counters = nullptr;
  int strips_per_tile = 0;
  int code_bytes = 0;
  int scale_bytes = 0;
  int stage_bytes = 0;
  int input_row_bytes = 0;
  int input_warps_log2 = 0;
  int steps = 0;
  JobList jobs;  // none, for one matrix
};

using ProductKernel = void (*)(Product);
ProductKernel Sm80Kernel(const TiledMatrix& matrix, int block_rows);
ProductKernel Sm75Kernel(const TiledMatrix& matrix, int block_rows);
ProductKernel PortableKernel(const TiledMatrix& matrix, int block_rows);

cudaError_t PreloadTiledProducts(const LaunchContext& context);
cudaError_t RunTiledMatMul(const LaunchContext& context, const TiledMatrix& matrix,
                           const Tiling& tiling, const MatMulOp& op);
// `op.rows` is the most that a job has.
cudaError_t RunTiledJobs(const LaunchContext& context, const TiledMatrix& matrix,
                         const MatMulOp& op, const RecordPart& part, const JobList& jobs);

}  // namespace spillway::cuda
