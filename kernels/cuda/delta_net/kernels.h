#pragma once

#include "kernels/api/delta_net_op.h"
#include "kernels/cuda/launch_context.h"

namespace spillway::cuda {

cudaError_t RunDeltaNet(const LaunchContext& context, const DeltaNetOp& op);

// One kernel, for the op's single-row sequences.
bool FitsDeltaDecode(const DeltaShape& shape);
cudaError_t PreloadDeltaDecode(const LaunchContext& context);
cudaError_t RunDeltaDecode(const LaunchContext& context, const DeltaNetOp& op);

// Three kernels in turn, for all of the op's sequences, of any shape and length.
cudaError_t PreloadDeltaRows(const LaunchContext& context);
cudaError_t PreloadDeltaScan(const LaunchContext& context);
cudaError_t RunDeltaInputs(const LaunchContext& context, const DeltaNetOp& op);
cudaError_t RunDeltaScan(const LaunchContext& context, const DeltaNetOp& op);
cudaError_t RunDeltaOutputs(const LaunchContext& context, const DeltaNetOp& op);

inline constexpr int kScanColumns = 32;  // of a head's matrix, in one block

// Where those three keep a row in the workspace, in floats: q and k of each key head, v of each
// value head, which the scan replaces by S^T q, and each value head's decay and strength. Zeros pad
// the heads, so that the scan has no odd sizes.
struct DeltaRowLayout {
  constexpr explicit DeltaRowLayout(const DeltaShape& shape)
      : key_dim(shape.key_dim <= 32 ? 32 : RoundUp(shape.key_dim, 128)),
        value_dim(RoundUp(shape.value_dim, kScanColumns)),
        values(2 * shape.key_heads * key_dim),
        gates(values + shape.value_heads * value_dim),
        floats(RoundUp(gates + 2 * shape.value_heads, 32)) {}

  int key_dim;
  int value_dim;
  int values;
  int gates;
  int floats;
};

inline size_t DeltaWorkspaceBytes(const DeltaShape& shape, int rows) {
  return sizeof(float) * rows * DeltaRowLayout(shape).floats;
}

}  // namespace spillway::cuda
