#pragma once

// The two ways in which a matrix lies in device memory.

#include <cstddef>
#include <cstdint>

#include "kernels/api/matrix.h"
#include "kernels/api/sizes.h"

namespace spillway::cuda {

inline constexpr int kTileOutputs = 32;
inline constexpr int kChunkInputs = 32;
inline constexpr int kRecordCodeBytes = 2048;
inline constexpr int kScaleSetBytes = kTileOutputs * 4;

// Weights as tensor cores consume them, with inputs sorted by group and padded with zeros.
//
// A tile of 32 outputs is a run of records, each covering 512 / bits inputs. A record holds 16x16
// fragments (MultiplyTiles' `left`), ordered by inputs and then by outputs, as four 16-byte pieces
// for each lane. Scale sets follow: for each lane / 4, the 16-bit pairs (scale, offset) of that
// row and of those 8, 16 and 24 after it. A weight is (code - 2^(bits - 1)) * scale + offset.
struct TiledMatrix {
  std::byte* records = nullptr;
  int outputs = 0;
  int inputs = 0;
  int bits = 0;                 // 4 or 8, holding any narrower code; 16 for dense values
  int chunks_per_set_log2 = 0;  // a scale set serves this many chunks of 32 inputs
  DType dtype = DType::kF16;
  const int32_t* gather = nullptr;  // the input order, if rows do not arrive in it

  [[nodiscard]] constexpr int record_inputs() const { return 512 / bits; }
  [[nodiscard]] constexpr int scale_sets() const {
    return bits == 16 ? 0 : (record_inputs() / kChunkInputs) >> chunks_per_set_log2;
  }
  [[nodiscard]] constexpr int record_bytes() const {
    return kRecordCodeBytes + scale_sets() * kScaleSetBytes;
  }
  [[nodiscard]] constexpr int records_per_tile() const { return CeilDiv(inputs, record_inputs()); }
  [[nodiscard]] constexpr int tiles() const { return CeilDiv(outputs, kTileOutputs); }
  [[nodiscard]] constexpr size_t offset(int tile, int record) const {
    return (static_cast<size_t>(tile) * records_per_tile() + record) * record_bytes();
  }
  [[nodiscard]] constexpr size_t bytes() const { return offset(tiles(), 0); }
};

// The canonical matrix as it is, for any shape on any card.
struct PlainMatrix {
  int outputs = 0;
  int inputs = 0;

  const void* values = nullptr;  // if dense: [outputs][inputs]
  DType dtype = DType::kF16;

  const uint32_t* codes = nullptr;
  const float* scales = nullptr;
  const float* zeros = nullptr;
  const int32_t* input_order = nullptr;
  bool input_is_ordered = false;
  int bits = 0;
  int group_size = 0;
  GroupAxis axis = GroupAxis::kInputs;
};

}  // namespace spillway::cuda
