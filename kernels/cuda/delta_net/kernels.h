#pragma once

#include <array>

#include "kernels/api/delta_net_op.h"
#include "kernels/cuda/launch_context.h"

namespace spillway::cuda {

cudaError_t RunDeltaNet(const LaunchContext& context, const DeltaNetOp& op);

// One kernel, for the op's single-row sequences.
bool FitsDeltaDecode(const DeltaShape& shape);
cudaError_t PreloadDeltaDecode(const LaunchContext& context);
cudaError_t RunDeltaDecode(const LaunchContext& context, const DeltaNetOp& op);

// Four kernels in turn, for all of the op's sequences, of any shape and length.
cudaError_t PreloadDeltaRows(const LaunchContext& context);
cudaError_t PreloadDeltaChunks(const LaunchContext& context);
cudaError_t PreloadDeltaScan(const LaunchContext& context);
cudaError_t RunDeltaInputs(const LaunchContext& context, const DeltaNetOp& op);
cudaError_t RunDeltaChunks(const LaunchContext& context, const DeltaNetOp& op);
cudaError_t RunDeltaScan(const LaunchContext& context, const DeltaNetOp& op);
cudaError_t RunDeltaOutputs(const LaunchContext& context, const DeltaNetOp& op);

inline constexpr int kScanColumns = 32;  // of a head's matrix, in one block
inline constexpr int kChunkRows = 8;     // that the scan takes at once

// What one value head does for one row of a chunk. With S the matrix before the chunk, the chunk's
// row j has the delta r[j] = v[j] - kept[j] * S^T k[j]. Then
//
//   the row reads kept * S^T q + the sum over j of read[j] * r[j], and
//   S becomes the last row's kept * S, to which each row adds k (the sum of written[j] * r[j])^T.
struct alignas(16) RowWeights {
  std::array<float, kChunkRows> read;
  std::array<float, kChunkRows> written;
  float kept;  // the product of the chunk's decays up to here
  // The row's own gates, from which the others follow.
  float decay;
  float beta;
};

// The layout of a row in the workspace of the four kernels, in floats: q and k of each key head, v
// of each value head, which the scan replaces by S^T q, and each value head's RowWeights. Zeros pad
// the heads, so that the scan has no odd sizes.
struct DeltaRowLayout {
  constexpr explicit DeltaRowLayout(const DeltaShape& shape)
      : key_dim(shape.key_dim <= 64 ? 64 : RoundUp(shape.key_dim, 128)),
        value_dim(RoundUp(shape.value_dim, kScanColumns)),
        values(2 * shape.key_heads * key_dim),
        weights(values + shape.value_heads * value_dim),
        floats(RoundUp(weights + shape.value_heads * kWeightsFloats, 32)) {}

  static constexpr int kWeightsFloats = sizeof(RowWeights) / sizeof(float);

  int key_dim;
  int value_dim;
  int values;
  int weights;
  int floats;
};

inline size_t DeltaWorkspaceBytes(const DeltaShape& shape, int rows) {
  return sizeof(float) * rows * DeltaRowLayout(shape).floats;
}

}  // namespace spillway::cuda
