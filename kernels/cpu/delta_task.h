#pragma once

#include <algorithm>

#include "kernels/api/delta_net_op.h"

namespace spillway {

// One sequence of a DeltaNetOp. Its state is a matrix for each value head, and then the inputs of
// the convolution, with those of position p in slot p % conv_taps.
class DeltaTask {
 public:
  DeltaTask(const DeltaNetOp& op, int index)
      : op_(op),
        rows_(op.sequences[index]),
        state_(reinterpret_cast<float*>(op.state_layer.base +
                                        op.states[index] * op.state_layer.stride)) {}

  [[nodiscard]] const DeltaNetOp& op() const { return op_; }
  [[nodiscard]] int rows() const { return rows_.rows; }
  [[nodiscard]] int first_row() const { return rows_.first_row; }
  [[nodiscard]] int earlier_tokens() const { return rows_.length - rows_.rows; }

  [[nodiscard]] float* Matrix(size_t head) const {
    return state_ + head * op_.shape.key_dim * op_.shape.value_dim;
  }

  // Rows count from the sequence's first in the step. A negative row is an earlier token, of which
  // the state holds only q, k and v.
  [[nodiscard]] const float* Projected(int row) const {
    if (row < 0) return SlotOf(row);
    return op_.projected + static_cast<size_t>(first_row() + row) * op_.stride;
  }

  // Call it only once every head is done, since several heads read the same q and k.
  void SaveConvInputs() const {
    for (int row = std::max(rows() - op_.shape.conv_taps, 0); row < rows(); ++row) {
      std::copy_n(Projected(row), op_.shape.conv_channels(), SlotOf(row));
    }
  }

 private:
  [[nodiscard]] float* SlotOf(int row) const {
    const size_t slot = (earlier_tokens() + row) % op_.shape.conv_taps;
    return Matrix(op_.shape.value_heads) + slot * op_.shape.conv_channels();
  }

  const DeltaNetOp& op_;
  SequenceRows rows_;
  float* state_;
};

}  // namespace spillway
