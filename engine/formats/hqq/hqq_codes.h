#pragma once

#include <memory>

#include "engine/formats/stored_matrix.h"

namespace spillway {

// HQQ cuts the flat run of codes, [outputs][inputs], into equal slabs and overlays them, the first
// slab in the highest bits.
struct HqqPacking {
  int field_bits = 4;  // 1, 2, 4 or 8 in a byte, or 3 in a 32-bit word
  int bits = 4;        // less than field_bits for 5 to 7

  [[nodiscard]] int slabs() const { return field_bits == 3 ? 10 : 8 / field_bits; }
  [[nodiscard]] size_t element_bytes() const { return field_bits == 3 ? 4 : 1; }
};

// The canonical codes. `packed` holds at least the slot's weights.
absl::StatusOr<std::shared_ptr<const uint32_t>> UnpackHqqCodes(const Tensor& packed,
                                                               const HqqPacking& packing,
                                                               const MatrixSlot& slot);

}  // namespace spillway
