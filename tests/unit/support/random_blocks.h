#pragma once

#include "kernels/api/blocks/block_matrix.h"
#include "tests/unit/support/random.h"

namespace spillway {

// Random codes and scales over their whole ranges, for weights of up to about `size`.
BlockMatrix RandomBlockMatrix(const BlockEncoding& encoding, int outputs, int inputs, float size,
                              Random& random);

}  // namespace spillway
