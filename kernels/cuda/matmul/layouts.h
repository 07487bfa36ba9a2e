#pragma once

// A matrix lies in device memory as a TiledMatrix or as a PlainMatrix.

#include <cstddef>
#include <cstdint>

#include "kernels/api/matrix.h"
#include "kernels/api/tiled_matrix.h"

namespace spillway::cuda {

// A Matrix copied to the device without repacking, which works for any shape on any card.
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
