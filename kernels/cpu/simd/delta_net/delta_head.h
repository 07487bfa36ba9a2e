#pragma once

// One value head of DeltaNet, from projected rows to outputs, kDeltaTileRows rows at a time.

#include "kernels/cpu/simd/delta_net/delta_panel.h"
#include "kernels/cpu/simd/row_kernels.h"

namespace spillway::SPILLWAY_TARGET {

inline constexpr float kL2NormEpsilon = 1e-6F;

// The rows that one row's convolution reads, with their weights.
class ConvWindow {
 public:
  ConvWindow(const DeltaTask& task, int row)
      : activation_(task.op().activation),
        taps_(std::min(task.op().shape.conv_taps, task.earlier_tokens() + row + 1)),
        // Rows lie too far apart for the hardware to prefetch.
        ahead_(task.Projected(std::min(row + 2, task.rows() - 1))) {
    const DeltaShape& shape = task.op().shape;
    for (int age = 0; age < taps_; ++age) {
      inputs_[age] = task.Projected(row - age);
      weights_[age] = task.op().conv_weights + (shape.conv_taps - 1 - age) * shape.conv_channels();
    }
  }

  // Writes whole vectors, padded with zeros, and returns the sum of squares.
  float Convolve(int first_channel, int count, float* results) const {
    Floats squares{};
    for (int i = 0; i < count; i += kLanes) {
      const int channel = first_channel + i;
      __builtin_prefetch(ahead_ + channel);
      Floats sum{};
      for (int age = 0; age < taps_; ++age) {
        sum = MulAdd(LoadUpTo(inputs_[age] + channel, count - i),
                     LoadUpTo(weights_[age] + channel, count - i), sum);
      }
      const Floats activated = Activate(activation_, sum);
      Store(activated, results + i);
      squares = MulAdd(activated, activated, squares);
    }
    return SumOfLanes(squares);
  }

  // Convolves, and then divides by the L2 norm and by the square root of `divisor`.
  void ConvolveAndNormalise(int first_channel, int count, float divisor, float* results) const {
    const float squares = Convolve(first_channel, count, results);
    const float scale = 1 / std::sqrt((squares + kL2NormEpsilon) * divisor);
    for (int i = 0; i < count; i += kLanes) Store(Load(results + i) * scale, results + i);
  }

 private:
  Activation activation_;
  int taps_;
  const float* ahead_;
  std::array<const float*, kMaxConvTaps> inputs_;
  std::array<const float*, kMaxConvTaps> weights_;
};

inline DeltaRow PrepareDeltaRow(const DeltaTask& task, int row, int head, float* scratch) {
  const DeltaNetOp& op = task.op();
  const DeltaShape& shape = op.shape;
  const float* z = task.Projected(row) + shape.conv_channels();
  for (int i = 0; i < shape.value_dim; i += kMaxLanes) {
    __builtin_prefetch(z + head * shape.value_dim + i, 0, 2);
  }
  const float* b = z + shape.values() + head;
  const float step = b[shape.value_heads] + op.step_biases[head];
  const float softplus = std::max(step, 0.0F) + std::log1p(std::exp(-std::abs(step)));
  const DeltaRow prepared = {.query = scratch,
                             .key = scratch + PaddedToPanels(shape.key_dim),
                             .values = scratch + 2 * PaddedToPanels(shape.key_dim),
                             .decay = std::exp(-op.decay_rates[head] * softplus),
                             .beta = 1 / (1 + std::exp(-*b))};
  const ConvWindow window(task, row);
  const int first_key = head / (shape.value_heads / shape.key_heads) * shape.key_dim;
  window.ConvolveAndNormalise(first_key, shape.key_dim, shape.key_dim, prepared.query);
  window.ConvolveAndNormalise(shape.keys() + first_key, shape.key_dim, 1, prepared.key);
  Store(Floats{}, prepared.values + RoundUp(shape.value_dim, kPanelWidth) - kLanes);
  window.Convolve(2 * shape.keys() + head * shape.value_dim, shape.value_dim, prepared.values);
  return prepared;
}

inline void FinishDeltaRow(const DeltaTask& task, int row, int head, const float* read) {
  const DeltaNetOp& op = task.op();
  const int dim = op.shape.value_dim;
  const float* z = task.Projected(row) + op.shape.conv_channels() + head * dim;
  const float factor = InverseDeviation(read, dim, 0, op.norm_epsilon);
  for (int i = 0; i < dim; i += kLanes) {
    const Floats gate = Activate(Activation::kSilu, LoadUpTo(z + i, dim - i));
    StorePlaced(Load(read + i) * factor * LoadUpTo(op.norm + i, dim - i) * gate, op.output,
                op.output_places, task.first_row() + row, head * dim + i, dim - i);
  }
}

inline void AdvanceDeltaHead(const DeltaTask& task, int head, float* scratch) {
  const DeltaShape& shape = task.op().shape;
  const size_t row_floats = DeltaRowFloats(shape);
  if (task.earlier_tokens() == 0) std::fill(task.Matrix(head), task.Matrix(head + 1), 0.0F);
  std::array<DeltaRow, kDeltaTileRows> rows;
  for (int first = 0; first < task.rows(); first += kDeltaTileRows) {
    const int count = std::min(kDeltaTileRows, task.rows() - first);
    for (int i = 0; i < count; ++i) {
      rows[i] = PrepareDeltaRow(task, first + i, head, scratch + i * row_floats);
    }
    AdvanceMatrix(task.Matrix(head), shape, std::span(rows).first(count),
                  scratch + kDeltaTileRows * row_floats);
    for (int i = 0; i < count; ++i) FinishDeltaRow(task, first + i, head, rows[i].values);
  }
}

}  // namespace spillway::SPILLWAY_TARGET
