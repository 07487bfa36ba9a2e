#include <algorithm>

#include "kernels/reference/reference_ops.h"
#include "kernels/reference/scalar_math.h"

namespace spillway::reference {

void StripGates(const StripGatesOp& op) {
  const size_t dim = op.shape.head_dim;
  const size_t keys_and_values = 2 * dim * op.shape.kv_heads;
  const float* source = op.projected;
  float* target = op.qkv;
  for (int row = 0; row < op.rows; ++row) {
    for (int head = 0; head < op.shape.heads; ++head, source += 2 * dim) {
      target = std::copy_n(source, dim, target);
    }
    target = std::copy_n(source, keys_and_values, target);
    source += keys_and_values;
  }
}

void ApplyGates(const ApplyGatesOp& op) {
  const size_t dim = op.shape.head_dim;
  const size_t width = 2 * dim * (op.shape.heads + op.shape.kv_heads);
  for (int row = 0; row < op.rows; ++row) {
    for (size_t channel = 0; channel < op.shape.heads * dim; ++channel) {
      const float gate = op.projected[row * width + (channel / dim * 2 + 1) * dim + channel % dim];
      const size_t column = op.places == nullptr ? channel : op.places[channel];
      StoreElement(op.attended, row, column, LoadElement(op.attended, row, column) * Sigmoid(gate));
    }
  }
}

}  // namespace spillway::reference
