#pragma once

#include "kernels/cuda/numbers.cuh"

namespace spillway::cuda {

// Applies the op's bias and epilogue to the sums for four outputs from `first`, a multiple of 4.
// Those past the matrix's end are dropped.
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
  const bool accumulate = op.epilogue == Epilogue::kAccumulate;
  if (!accumulate && op.activation != Activation::kNone) {
#pragma unroll
    for (float& value : values) value = Activate(op.activation, value);
  }
  float* target = static_cast<float*>(op.output.data) + IndexOf(op.output, row, first);
  if (op.output.dtype == DType::kF32 && count >= 4 &&
      reinterpret_cast<uintptr_t>(target) % 16 == 0) {
    float4 result = {values[0], values[1], values[2], values[3]};
    if (accumulate) AddScaled(result, *reinterpret_cast<float4*>(target));
    *reinterpret_cast<float4*>(target) = result;
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < count)
      StoreValue(op.output, row, first + i, values[i] + (accumulate ? target[i] : 0.0F));
  }
}

}  // namespace spillway::cuda
