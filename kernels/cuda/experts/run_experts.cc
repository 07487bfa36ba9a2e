#include <algorithm>

#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/matmul/matmul.h"

namespace spillway::cuda {
namespace {

cudaError_t RunJobs(const LaunchContext& context, const ExpertsOp& op, const JobList& jobs) {
  const ExpertFormat& format = op.format;
  const Rows hidden = {op.workspace, DType::kBF16, format.width};
  const MatMulOp gate_up = {.rows = op.job_rows,
                            .input = op.input,
                            .epilogue = Epilogue::kGate,
                            .activation = op.activation,
                            .output = hidden};
  const MatMulOp down = {.rows = op.job_rows,
                         .input = hidden,
                         .output = {op.outputs, DType::kF32, format.hidden_size}};
  const ExpertOperand first = {0, format.has_input_order ? format.order_offset() : 0, op.choices,
                               op.place_rows};
  if (const cudaError_t error = RunExpertMatMuls(context, format.gate_up(), gate_up, first, jobs))
    return error;
  return RunExpertMatMuls(context, format.down(), down, {format.down_offset(), 0, op.choices},
                          jobs);
}

}  // namespace

size_t HiddenBytes(const ExpertFormat& format, int choices) {
  return SizeOf(DType::kBF16) * format.slices * choices * format.width;
}

cudaError_t RunExperts(const LaunchContext& context, const ExpertsOp& op) {
  JobList jobs = {.routed = op.routed_jobs, .count = op.routed_job_count};
  if (jobs.routed != nullptr) return RunJobs(context, op, jobs);
  for (size_t first = 0; first < op.jobs.size(); first += jobs.count) {
    const size_t left = op.jobs.size() - first;
    jobs.count = static_cast<int>(CeilDiv(left, CeilDiv(left, jobs.listed.size())));
    std::ranges::copy(op.jobs.subspan(first, jobs.count), jobs.listed.begin());
    if (const cudaError_t error = RunJobs(context, op, jobs)) return error;
  }
  return cudaSuccess;
}

}  // namespace spillway::cuda
