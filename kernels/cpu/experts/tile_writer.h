#pragma once

// Writes host matrices in the layout of TiledMatrix.

#include <span>

#include "kernels/api/matrix.h"
#include "kernels/api/tiled_matrix.h"

namespace spillway {

// Stands for an input or output that only pads a matrix.
inline constexpr int32_t kPaddingIndex = -1;

// Interleaves matrices that have the same inputs into one. Its output n * parts + p is parts[p]'s
// output rows[n]. It is cut into equal blocks, either by outputs or by inputs, one for each target.
struct TileSource {
  std::span<const Matrix* const> parts;
  std::span<const int32_t> rows;
  // The source's input for each column. If the result is quantized too, this must be the source's
  // input_order (where it has one), and no scale set may span groups.
  std::span<const int32_t> columns;
  float factor = 1;  // multiplies the scales and offsets of codes
};

// `block` is the shape at each of `targets`, and every byte of it is written. Where its groups run
// across outputs, each must lie within one group of one part.
void WriteTiles(const TileSource& source, const TiledMatrix& block,
                std::span<std::byte* const> targets);

}  // namespace spillway
