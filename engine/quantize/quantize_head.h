#pragma once

#include "engine/models/open_model.h"

namespace spillway {

// Rounds to the nearest of 255 even steps around zero, in groups of 64 inputs. Fails only for
// weights that are not finite.
absl::StatusOr<QuantizedMatrix> RoundToEightBits(const DenseMatrix& matrix, int threads);

// Returns the model with a source that rounds its head to 8 bits as it is read. A tied head becomes
// a copy beside the embedding, which stays dense. A head that is stored quantized is kept, with a
// warning.
OpenedModel WithEightBitHead(OpenedModel model, int threads);

}  // namespace spillway
