#pragma once

#include "kernels/api/tiled_matrix.h"
#include "kernels/cuda/primitives/numbers.cuh"

namespace spillway::cuda {

// Applies the op's bias and epilogue to the sums for four outputs from `first`, which is even.
// Those from `outputs` on are dropped.
__device__ inline void FinishOutputs(const MatMulOp& op, int outputs, int row, int first,
                                     float4 sums) {
  float values[4] = {sums.x, sums.y, sums.z, sums.w};
  const int count = outputs - first;
  if (op.bias != nullptr) {
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] += i < count ? op.bias[first + i] : 0.0F;
  }
  const bool gates = op.epilogue == Epilogue::kGate;
  if (op.activation != Activation::kNone && op.epilogue != Epilogue::kAccumulate) {
    // The even values, then the odd ones. A rolled loop keeps every kernel small.
#pragma unroll 1
    for (int round = 0; round < 2; ++round) {
      values[0] = Activate(op.activation, values[0]);
      values[2] = Activate(op.activation, values[2]);
      if (gates) break;
      const float4 swapped = {values[1], values[0], values[3], values[2]};
      values[0] = swapped.x, values[1] = swapped.y, values[2] = swapped.z, values[3] = swapped.w;
    }
  }
  if (gates) {
    if (count >= 4) {
      StorePair(op.output, row, first / 2, values[0] * values[1], values[2] * values[3]);
    } else if (count >= 2) {
      StoreValue(op.output, row, first / 2, values[0] * values[1]);
    }
    return;
  }
  float* target = static_cast<float*>(op.output.data) + IndexOf(op.output, row, first);
  const bool whole =
      op.output.dtype == DType::kF32 && count >= 4 && reinterpret_cast<uintptr_t>(target) % 16 == 0;
  if (op.epilogue == Epilogue::kAccumulate) {
    // Each output has one writer. The atomic is used only because it does not wait for the old
    // value.
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
    if (whole) {
      atomicAdd(reinterpret_cast<float4*>(target),
                float4{values[0], values[1], values[2], values[3]});
      return;
    }
#endif
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count) atomicAdd(target + i, values[i]);
    }
    return;
  }
  if (whole) {
    *reinterpret_cast<float4*>(target) = {values[0], values[1], values[2], values[3]};
    return;
  }
#pragma unroll 1
  for (int i = 0; i < min(count, 4); ++i) {
    StoreValue(op.output, row, first + i, values[0]);
    values[0] = values[1], values[1] = values[2], values[2] = values[3];
  }
}

// The bias was last read a whole step ago, so without this the epilogue would wait for DRAM.
__device__ inline void PrefetchBias(const MatMulOp& op, const TiledMatrix& matrix, int first_tile,
                                    int tiles) {
  const int output = first_tile * kTileOutputs + threadIdx.x * 8;
  if (op.bias != nullptr && output < min(matrix.outputs, (first_tile + tiles) * kTileOutputs))
    Prefetch(op.bias + output);
}

// FinishOutputs for four stored rows of a tiled matrix, which may be two pairs of outputs.
__device__ inline void FinishTileRows(const MatMulOp& op, const TiledMatrix& matrix, int row,
                                      int first, float4 sums) {
  const bool scattered = matrix.encoding.output_group != 0;
#pragma unroll 1
  for (int part = 0; part < (scattered ? 2 : 1); ++part) {
    const int output = matrix.OutputOf(first + 2 * part);
    FinishOutputs(op, scattered ? output + 2 : matrix.outputs, row, output, sums);
    sums = {sums.z, sums.w, 0, 0};
  }
}

}  // namespace spillway::cuda
