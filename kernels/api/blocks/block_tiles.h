#pragma once

// Writes a BlockMatrix as a TiledMatrix.

#include <cstddef>
#include <span>

#include "kernels/api/blocks/block_matrix.h"
#include "kernels/api/tiled_matrix.h"

namespace spillway {

// Writes every byte of a matrix of this `shape` at each target. They all hold the source's outputs
// from `first_output` on, and each takes the next shape.inputs inputs, which must then be whole
// multiples of kSuperInputs. Outputs and inputs that the source lacks are zeros.
void WriteBlockTiles(const BlockMatrix& source, int first_output, const TiledMatrix& shape,
                     std::span<std::byte* const> targets);

}  // namespace spillway
