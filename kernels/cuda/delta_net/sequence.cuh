#pragma once

// A state is the matrices, [value_heads][key_dim][value_dim], and then the convolution's inputs,
// [conv_taps][conv_channels]. Those of position p are in slot p % conv_taps, so a single row
// replaces a slot that it does not read.

#include "kernels/api/delta_net_op.h"
#include "kernels/cuda/primitives/numbers.cuh"

namespace spillway::cuda {

inline constexpr float kL2NormEpsilon = 1e-6F;

// One sequence of an op. Rows count from its first in the step.
class DeltaSequence {
 public:
  __device__ DeltaSequence(const DeltaNetOp& op, int index)
      : op_(op),
        rows_(op.sequences[index]),
        state_(reinterpret_cast<float*>(op.state_layer.base +
                                        op.states[index] * op.state_layer.stride)) {}

  __device__ int rows() const { return rows_.rows; }
  __device__ int earlier_tokens() const { return rows_.length - rows_.rows; }
  __device__ int StepRow(int row) const { return rows_.first_row + row; }

  __device__ const float* Projected(int row) const {
    return op_.projected + static_cast<ptrdiff_t>(StepRow(row)) * op_.stride;
  }
  __device__ float* Matrix(int head) const {
    return state_ + static_cast<size_t>(head) * op_.shape.key_dim * op_.shape.value_dim;
  }
  __device__ float* Slot(int slot) const {
    return Matrix(op_.shape.value_heads) + slot * op_.shape.conv_channels();
  }

  // The activated convolution of one channel, for kRows rows. `first` is 0, or large enough that
  // the window reaches no earlier step. The results for rows past the last are undefined.
  template <int kRows>
  __device__ void Convolve(int channel, int first, float (&results)[kRows]) const {
    constexpr int kPast = kMaxConvTaps - 1;
    const int taps = op_.shape.conv_taps;
    float inputs[kPast + kRows] = {};
    float weights[kMaxConvTaps] = {};  // by age
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      inputs[kPast + i] = Projected(min(first + i, rows() - 1))[channel];
    }
    int slot = earlier_tokens() % taps;
#pragma unroll
    for (int age = 0; age < kMaxConvTaps; ++age) {
      if (age < taps)
        weights[age] = op_.conv_weights[(taps - 1 - age) * op_.shape.conv_channels() + channel];
      if (age > 0 && age < taps && age <= earlier_tokens() + first)
        inputs[kPast - age] = (first == 0 ? Slot(slot) : Projected(first - age))[channel];
      slot = (slot == 0 ? taps : slot) - 1;
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      float sum = 0;
#pragma unroll
      for (int age = kPast; age >= 0; --age) sum += weights[age] * inputs[kPast + i - age];
      results[i] = sum;
    }
    // With the choice outside the loop, the usual activation has no branches.
    if (op_.activation == Activation::kSilu) {
#pragma unroll
      for (float& result : results) result *= Sigmoid(result);
    } else {
#pragma unroll
      for (float& result : results) result = Activate(op_.activation, result);
    }
  }

  // Keeps one channel of a row for the convolutions of later steps.
  __device__ void SaveConvInput(int channel, int row) const {
    Slot((earlier_tokens() + row) % op_.shape.conv_taps)[channel] = Projected(row)[channel];
  }

  __device__ float Z(int row, int channel) const {
    return Projected(row)[op_.shape.conv_channels() + channel];
  }

  // The factor by which a head's matrix decays, and beta, the strength with which the row is
  // written.
  __device__ float2 Gates(int row, int head) const {
    const float* b = Projected(row) + op_.shape.conv_channels() + op_.shape.values() + head;
    const float step = b[op_.shape.value_heads] + op_.step_biases[head];
    const float softplus = fmaxf(step, 0.0F) + log1pf(expf(-fabsf(step)));
    return {expf(-op_.decay_rates[head] * softplus), Sigmoid(*b)};
  }

 private:
  const DeltaNetOp& op_;
  SequenceRows rows_;
  float* state_;
};

__device__ inline int KeyHeadOf(const DeltaShape& shape, int head) {
  return head / (shape.value_heads / shape.key_heads);
}

__device__ inline int OutputColumn(const DeltaNetOp& op, int channel) {
  return op.output_places == nullptr ? channel : op.output_places[channel];
}

}  // namespace spillway::cuda
