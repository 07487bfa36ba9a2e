#pragma once

#include "kernels/api/tiled_matrix.h"
#include "kernels/cuda/numbers.cuh"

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
  if (op.epilogue == Epilogue::kGate) {
    const float low = Activate(op.activation, values[0]) * values[1];
    const float high = Activate(op.activation, values[2]) * values[3];
    if (count >= 4) {
      StorePair(op.output, row, first / 2, low, high);
    } else if (count >= 2) {
      StoreValue(op.output, row, first / 2, low);
    }
    return;
  }
  float* target = static_cast<float*>(op.output.data) + IndexOf(op.output, row, first);
  const bool whole =
      op.output.dtype == DType::kF32 && count >= 4 && reinterpret_cast<uintptr_t>(target) % 16 == 0;
  if (op.epilogue == Epilogue::kAccumulate) {
    // Each output has one writer. An atomic only spares it the wait for the old value.
#if __CUDA_ARCH__ >= 900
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
  if (op.activation != Activation::kNone) {
#pragma unroll
    for (float& value : values) value = Activate(op.activation, value);
  }
  if (whole) {
    *reinterpret_cast<float4*>(target) = {values[0], values[1], values[2], values[3]};
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < count) StoreValue(op.output, row, first + i, values[i]);
  }
}

// The same for four stored rows of a tiled matrix, which may be two pairs of outputs.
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
