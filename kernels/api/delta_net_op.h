#pragma once

// Gated DeltaNet (Yang, Kautz and Hatamizadeh, 2024): linear attention, which keeps a recurrent
// state of fixed size in place of keys and values.

#include <cstddef>
#include <cstdint>

#include "base/sizes.h"
#include "kernels/api/ops.h"

namespace spillway {

inline constexpr int kMaxDeltaHeadDim = 256;
inline constexpr int kMaxConvTaps = 8;

struct DeltaShape {
  int key_heads = 0;  // value head h reads key head h / (value_heads / key_heads)
  int value_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  int conv_taps = 0;

  [[nodiscard]] constexpr int keys() const { return key_heads * key_dim; }
  [[nodiscard]] constexpr int values() const { return value_heads * value_dim; }
  [[nodiscard]] constexpr int conv_channels() const { return 2 * keys() + values(); }
  [[nodiscard]] constexpr int projected_width() const {
    return conv_channels() + values() + 2 * value_heads;
  }
  // One sequence's state in one layer holds, in float32, a matrix for each value head and the
  // convolution's last inputs. Each device chooses their layout.
  [[nodiscard]] constexpr size_t state_bytes() const {
    const size_t floats =
        static_cast<size_t>(values()) * key_dim + static_cast<size_t>(conv_taps) * conv_channels();
    return RoundUp<size_t>(floats * sizeof(float), 256);
  }
};

// Where one layer's part of each state lies: for state i, at base + i * stride.
struct StateLayer {
  std::byte* base = nullptr;
  size_t stride = 0;
};

// A projected row is q, k, v, z, b and a. Each channel of q, k and v is convolved with its own
// past, and activated. Then, with q and k scaled by 1 / sqrt(their sum of squares + 1e-6), each
// value head does for each row:
//
//   S *= exp(-decay_rate * softplus(a + step_bias))
//   S += k (sigmoid(b) * (v - S^T k))^T
//   output = rms_norm(S^T q / sqrt(key_dim)) * norm * silu(z)
//
// A sequence whose first row is its first token starts from zeros, whatever its state holds.
struct DeltaNetOp {
  int rows = 0;
  int sequence_count = 0;
  int single_row_sequences = 0;  // these come first
  int max_rows = 0;              // of any one sequence
  DeltaShape shape;
  Activation activation = Activation::kSilu;
  const float* projected = nullptr;     // [rows][stride]
  int stride = 0;                       // a multiple of 4, and at least projected_width()
  const float* conv_weights = nullptr;  // [conv_taps][conv_channels]; the last tap is for this row
  const float* decay_rates = nullptr;   // [value_heads]
  const float* step_biases = nullptr;   // [value_heads]
  const float* norm = nullptr;          // [value_dim]
  float norm_epsilon = 0;
  const SequenceRows* sequences = nullptr;
  const int32_t* states = nullptr;  // the state of each sequence
  StateLayer state_layer;
  const int32_t* output_places = nullptr;  // optional: channel c goes to column output_places[c]
  Rows output;
  void* workspace = nullptr;  // Device::DeltaNetWorkspace bytes
};

}  // namespace spillway
