#pragma once

#include "engine/formats/stored_matrix.h"
#include "kernels/api/matrix.h"

namespace spillway {

// Outputs `first` to `first + count - 1` of a fused matrix. Only a QuantizedMatrix is copied.
Matrix SliceOutputs(const Matrix& matrix, int first, int count);

// AWQ divides the output of an activation that cannot absorb its scaling. This folds the divisors,
// one float for each input, into the matrix that follows. No scale of a group can hold them, so the
// result is dense.
StoredMatrix WithInputsDivided(StoredMatrix matrix, const Tensor& divisors);

}  // namespace spillway
