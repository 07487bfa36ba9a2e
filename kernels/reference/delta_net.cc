#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/reference/reference_ops.h"
#include "kernels/reference/scalar_math.h"

namespace spillway::reference {
namespace {

constexpr double kL2NormEpsilon = 1e-6;

// Moves `history`, [conv_taps][conv_channels], on by one row, and returns that row's q, k and v.
std::vector<double> Convolve(const DeltaNetOp& op, const float* projected, float* history) {
  const size_t channels = op.shape.conv_channels();
  const size_t floats = op.shape.conv_taps * channels;
  std::copy(history + channels, history + floats, history);
  std::copy_n(projected, channels, history + floats - channels);
  std::vector<double> mixed(channels);
  for (size_t i = 0; i < floats; ++i) {
    mixed[i % channels] += static_cast<double>(history[i]) * op.conv_weights[i];
  }
  for (double& value : mixed) value = Activate(op.activation, value);
  return mixed;
}

double SumOfSquares(std::span<const double> values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return sum;
}

double Softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

// `matrix` is the head's S, as [value_dim][key_dim].
void AdvanceHead(const DeltaNetOp& op, size_t row, size_t head, std::span<const double> mixed,
                 float* matrix) {
  const DeltaShape& shape = op.shape;
  const size_t key_head = head / (shape.value_heads / shape.key_heads);
  const size_t first_value = head * shape.value_dim;
  const auto q = mixed.subspan(key_head * shape.key_dim, shape.key_dim);
  const auto k = mixed.subspan(shape.keys() + key_head * shape.key_dim, shape.key_dim);
  const auto v = mixed.last(shape.values()).subspan(first_value, shape.value_dim);
  const float* z = op.projected + row * op.stride + shape.conv_channels();
  const double b = z[shape.values() + head];
  const double a = z[shape.values() + shape.value_heads + head];

  const double q_scale = 1 / std::sqrt((SumOfSquares(q) + kL2NormEpsilon) * shape.key_dim);
  const double k_scale = 1 / std::sqrt(SumOfSquares(k) + kL2NormEpsilon);
  const double decay = std::exp(-op.decay_rates[head] * Softplus(a + op.step_biases[head]));
  std::vector<double> read(v.size());
  for (size_t j = 0; j < v.size(); ++j) {
    float* column = matrix + j * k.size();
    double predicted = 0;
    for (size_t i = 0; i < k.size(); ++i) predicted += decay * column[i] * k[i] * k_scale;
    const double correction = Sigmoid(b) * (v[j] - predicted);
    for (size_t i = 0; i < k.size(); ++i) {
      const double updated = decay * column[i] + k[i] * k_scale * correction;
      column[i] = static_cast<float>(updated);
      read[j] += updated * q[i] * q_scale;
    }
  }

  const double rms = std::sqrt(SumOfSquares(read) / shape.value_dim + op.norm_epsilon);
  for (size_t j = 0; j < v.size(); ++j) {
    const size_t channel = first_value + j;
    StoreElement(op.output, row, op.output_places == nullptr ? channel : op.output_places[channel],
                 read[j] / rms * op.norm[j] * Activate(Activation::kSilu, z[channel]));
  }
}

}  // namespace

void DeltaNet(const DeltaNetOp& op) {
  const DeltaShape& shape = op.shape;
  const size_t matrix_floats = static_cast<size_t>(shape.key_dim) * shape.value_dim;
  for (int index = 0; index < op.sequence_count; ++index) {
    const SequenceRows& sequence = op.sequences[index];
    std::byte* state = op.state_layer.base + op.states[index] * op.state_layer.stride;
    if (sequence.length == sequence.rows) std::fill_n(state, shape.state_bytes(), std::byte{0});
    auto* matrices = reinterpret_cast<float*>(state);
    for (int i = 0; i < sequence.rows; ++i) {
      const size_t row = sequence.first_row + i;
      const std::vector<double> mixed = Convolve(op, op.projected + row * op.stride,
                                                 matrices + shape.value_heads * matrix_floats);
      for (int head = 0; head < shape.value_heads; ++head) {
        AdvanceHead(op, row, head, mixed, matrices + head * matrix_floats);
      }
    }
  }
}

}  // namespace spillway::reference
