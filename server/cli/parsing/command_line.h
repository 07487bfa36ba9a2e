#pragma once

#include <functional>

#include "base/status.h"

namespace spillway {

using Command = std::function<absl::Status()>;

// Reads the arguments and, for each flag that they leave out, its SPILLWAY_ variable.
// Asking for help or the version gives a command that prints it.
absl::StatusOr<Command> ParseCommandLine(int argc, const char* const* argv);

}  // namespace spillway
