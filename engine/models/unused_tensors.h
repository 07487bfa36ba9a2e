#pragma once

// What to do about tensors that a model's config does not call for.

#include <string>
#include <vector>

#include "engine/weights/architecture.h"
#include "engine/weights/stored_model.h"

namespace spillway {

// Whether an unused tensor is known to change no result.
bool IsIgnorable(const std::string& unused_name);

// For the other unused tensors. Refuses those without which the model would compute something
// else, and warns of the rest.
absl::Status CheckForeignTensors(std::vector<std::string> names, const ModuleNames& modules,
                                 const StoredModel& model, std::vector<std::string>& warnings);

}  // namespace spillway
