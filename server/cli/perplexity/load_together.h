#pragma once

#include <memory>
#include <vector>

#include "server/cli/loading/load_model.h"

namespace spillway {

// Loads one model, or two that share the first's memory budget, each with room for one sequence
// of `tokens`.
absl::StatusOr<std::vector<std::unique_ptr<Engine>>> LoadTogether(std::vector<ModelToLoad> models,
                                                                  Device& device, int tokens);

}  // namespace spillway
