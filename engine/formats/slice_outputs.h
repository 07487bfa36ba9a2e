#pragma once

#include "kernels/api/matrix.h"

namespace spillway {

// Outputs `first` to `first + count - 1` of a fused matrix. A dense slice shares its values.
Matrix SliceOutputs(const Matrix& matrix, int first, int count);

}  // namespace spillway
