#pragma once

#include <string>
#include <vector>

#include "engine/checkpoint/tensor_lookup.h"
#include "engine/weights/architecture.h"
#include "engine/weights/stored_model.h"

namespace spillway {

// Finds every weight that the architecture calls for. The result is complete only if `lookup` has
// recorded no fault.
StoredModel FindStoredModel(const Architecture& architecture,
                            const QuantizationConfig& quantization, TensorLookup& lookup);

// Whether a tensor that the architecture does not call for is known to change no result.
bool IsIgnorable(const std::string& unused_name);

// For the other unused tensors. Refuses those without which the model would compute something
// else, and warns of the rest.
absl::Status CheckForeignTensors(std::vector<std::string> names, const ModuleNames& modules,
                                 const StoredModel& model, std::vector<std::string>& warnings);

}  // namespace spillway
