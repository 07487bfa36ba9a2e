#pragma once

#include "server/cli/loading/model_flags.h"

namespace spillway {

struct InspectFlags {
  ModelFlags model;
  bool json = false;
};

// Prints as much of the report as it can, and fails if the model would not load.
absl::Status RunInspect(const InspectFlags& flags);

}  // namespace spillway
