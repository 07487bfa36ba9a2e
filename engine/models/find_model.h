#pragma once

#include "engine/checkpoint/tensor_lookup.h"
#include "engine/weights/architecture.h"
#include "engine/weights/stored_model.h"

namespace spillway {

// Finds every weight that the architecture calls for. The result is complete only if `lookup` has
// recorded no fault.
StoredModel FindStoredModel(const Architecture& architecture,
                            const QuantizationConfig& quantization, TensorLookup& lookup);

}  // namespace spillway
