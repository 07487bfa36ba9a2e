#pragma once

#include "engine/formats/stored_matrix.h"

namespace spillway {

// Devices widen a QuantizedMatrix of 5, 6 or 7 bits to 8, so this reads one as a BlockMatrix if
// its groups allow. Any other matrix is returned as it is. `symmetric` promises that every zero
// point is 2^(bits - 1).
StoredMatrix KeepOddWidth(StoredMatrix matrix, const MatrixSlot& slot, bool symmetric);

}  // namespace spillway
