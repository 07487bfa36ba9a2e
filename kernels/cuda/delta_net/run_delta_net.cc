#include "kernels/cuda/delta_net/kernels.h"

namespace spillway::cuda {

cudaError_t RunDeltaNet(const LaunchContext& context, const DeltaNetOp& op) {
  const int decoded = FitsDeltaDecode(op.shape) ? op.single_row_sequences : 0;
  if (decoded > 0) {
    if (const cudaError_t error = RunDeltaDecode(context, op)) return error;
  }
  if (decoded == op.sequence_count) return cudaSuccess;
  DeltaNetOp rest = op;
  rest.sequence_count -= decoded;
  rest.single_row_sequences -= decoded;
  rest.sequences += decoded;
  rest.states += decoded;
  for (const auto run : {RunDeltaInputs, RunDeltaChunks, RunDeltaScan, RunDeltaOutputs}) {
    if (const cudaError_t error = run(context, rest)) return error;
  }
  return cudaSuccess;
}

}  // namespace spillway::cuda
