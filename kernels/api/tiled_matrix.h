#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/api/dtype.h"
#include "kernels/api/sizes.h"

namespace spillway {

inline constexpr int kTileOutputs = 32;
inline constexpr int kChunkInputs = 32;
inline constexpr int kStripCodeBytes = 2048;
inline constexpr int kScaleSetBytes = kTileOutputs * 4;

// Weights as tensor cores consume them, with inputs sorted by group and padded with zeros.
//
// A tile of 32 outputs is a run of strips, each covering 512 / bits inputs. A strip starts with
// sixteen words for each of 32 lanes; word w of lane l is at byte (w / 4 * 32 + l) * 16 + w % 4
// * 4. A word holds 16 / bits pairs of adjacent inputs: its pair i has the first at bit i * bits
// and the second 16 bits higher. A lane's pair p, counted through its words, belongs to
//   output p / 4 % 2 * 16 + p % 2 * 8 + l / 4, and input p / 8 * 16 + p / 2 % 2 * 8 + l % 4 * 2.
// Scale sets follow. In a set, word o % 8 * 4 + o / 8 has output o's scale in its low half and its
// offset in the high one, both in `dtype`. A weight is (code - 2^(bits - 1)) * scale + offset.
struct TiledMatrix {
  std::byte* strips = nullptr;
  int outputs = 0;
  int inputs = 0;
  int bits = 0;                 // 4 or 8, holding any narrower code; 16 for dense values
  int chunks_per_set_log2 = 0;  // a scale set serves this many chunks of 32 inputs
  DType dtype = DType::kF16;
  const int32_t* gather = nullptr;  // the input order, if rows do not arrive in it

  [[nodiscard]] constexpr int strip_inputs() const { return 512 / bits; }
  [[nodiscard]] constexpr int scale_sets() const {
    return bits == 16 ? 0 : (strip_inputs() / kChunkInputs) >> chunks_per_set_log2;
  }
  [[nodiscard]] constexpr int strip_bytes() const {
    return kStripCodeBytes + scale_sets() * kScaleSetBytes;
  }
  [[nodiscard]] constexpr int strips_per_tile() const { return CeilDiv(inputs, strip_inputs()); }
  [[nodiscard]] constexpr int tiles() const { return CeilDiv(outputs, kTileOutputs); }
  [[nodiscard]] constexpr size_t offset(int tile, int strip) const {
    return (static_cast<size_t>(tile) * strips_per_tile() + strip) * strip_bytes();
  }
  [[nodiscard]] constexpr size_t bytes() const { return offset(tiles(), 0); }
};

}  // namespace spillway
