#pragma once

#include "engine/models/stored_model.h"

namespace spillway {

// The result is whole only if `lookup` has recorded no fault.
StoredModel FindStoredModel(const Architecture& architecture,
                            const QuantizationConfig& quantization, TensorLookup& lookup);

}  // namespace spillway
