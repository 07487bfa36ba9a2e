#include <algorithm>

#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/matmul/matmul.h"
#include "kernels/cuda/small_ops/kernels.h"

namespace spillway::cuda {
namespace {

size_t HiddenValues(const ExpertFormat& format, int choices) {
  return static_cast<size_t>(format.slices) * choices * format.width;
}

// Writes activation(gate) * up to `hidden`, which starts the workspace.
cudaError_t RunGateAndUp(const LaunchContext& context, const ExpertsOp& op, const JobList& jobs,
                         const Rows& hidden) {
  const ExpertFormat& format = op.format;
  ExpertOperand operand = {0, format.has_input_order ? format.order_offset() : 0, op.choices,
                           op.place_rows};
  MatMulOp matmul = {.rows = op.job_rows, .input = op.input};
  if (!format.up_encoding) {
    matmul.epilogue = Epilogue::kGate;
    matmul.activation = op.activation;
    matmul.output = hidden;
    return RunExpertMatMuls(context, format.gate_up(), matmul, operand, jobs);
  }
  auto* gate_and_up = reinterpret_cast<float*>(static_cast<uint16_t*>(hidden.data) +
                                               HiddenValues(format, op.choices));
  matmul.output = {gate_and_up, DType::kF32, 2 * format.width};
  if (const cudaError_t error = RunExpertMatMuls(context, format.gate_up(), matmul, operand, jobs))
    return error;
  matmul.output.data = gate_and_up + format.width;
  operand.matrix_offset = format.up_offset();
  if (const cudaError_t error = RunExpertMatMuls(context, format.up(), matmul, operand, jobs))
    return error;
  // This also gates the places of other jobs, whose results nothing reads.
  return RunGate(context,
                 {format.slices * op.choices, format.width, op.activation, gate_and_up, hidden});
}

cudaError_t RunJobs(const LaunchContext& context, const ExpertsOp& op, const JobList& jobs) {
  const ExpertFormat& format = op.format;
  const Rows hidden = {op.workspace, DType::kBF16, format.width};
  if (const cudaError_t error = RunGateAndUp(context, op, jobs, hidden)) return error;
  const MatMulOp down = {.rows = op.job_rows,
                         .input = hidden,
                         .output = {op.outputs, DType::kF32, format.hidden_size}};
  return RunExpertMatMuls(context, format.down(), down, {format.down_offset(), 0, op.choices},
                          jobs);
}

}  // namespace

size_t ExpertsWorkspaceBytes(const ExpertFormat& format, int choices) {
  return HiddenValues(format, choices) *
         (SizeOf(DType::kBF16) + (format.up_encoding ? 2 * sizeof(float) : 0));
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
