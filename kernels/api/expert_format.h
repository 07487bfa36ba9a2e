#pragma once

#include <optional>

#include "kernels/api/tiled_matrix.h"

namespace spillway {

inline constexpr size_t kRecordAlignment = 4096;

// How one layer's experts lie in memory and on disk, for GPU and CPU kernels alike.
//
// An expert's output is a sum over its hidden channels, so a large one is cut into slices of
// channels that can be cached, moved and computed separately. A slice is stored as one contiguous
// record: its rows of the gate and up projections, interleaved (float16); its columns of the down
// projection (bfloat16); then the input order of gate and up, if there is one. Channels are in the
// order of down's groups, so down needs no gather. Where the groups of gate and up run across
// outputs, a slice holds whole groups of each. If gate and up are in unlike block formats, they
// are not interleaved: gate_up() is then the gate alone, and up() follows it.
struct ExpertFormat {
  int hidden_size = 0;  // a multiple of 8
  int width = 0;        // channels in a slice, padded with zeros to a multiple of 32
  int slices = 1;
  TileEncoding gate_up_encoding;
  TileEncoding down_encoding;
  bool has_input_order = false;
  std::optional<TileEncoding> up_encoding;  // only where gate and up are apart

  // These have no address. In a record, gate_up is at 0 and the others are at their offsets.
  [[nodiscard]] constexpr TiledMatrix gate_up() const {
    return {nullptr, up_encoding ? width : 2 * width, hidden_size, gate_up_encoding, DType::kF16};
  }
  [[nodiscard]] constexpr TiledMatrix up() const {
    return {nullptr, up_encoding ? width : 0, hidden_size, up_encoding.value_or(gate_up_encoding),
            DType::kF16};
  }
  [[nodiscard]] constexpr TiledMatrix down() const {
    return {nullptr, hidden_size, width, down_encoding, DType::kBF16};
  }
  [[nodiscard]] constexpr size_t up_offset() const { return gate_up().bytes(); }
  [[nodiscard]] constexpr size_t down_offset() const { return up_offset() + up().bytes(); }
  [[nodiscard]] constexpr size_t order_offset() const { return down_offset() + down().bytes(); }
  [[nodiscard]] constexpr size_t record_bytes() const {
    return RoundUp(order_offset() + (has_input_order ? hidden_size * sizeof(int32_t) : 0),
                   kRecordAlignment);
  }
};

}  // namespace spillway
