#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

// Errors and warnings about arguments and variables that no flag takes. Any of them could be an API
// key, so no message repeats a value.

namespace spillway {

// `words` are the arguments that were left over, in order. `first` is the argument in the command's
// position.
absl::Status RefuseUnknownArguments(std::span<const std::string> words, std::string_view first);

// Refuses `--host --api-key=KEY`, which is what an empty variable after `--host` leaves.
absl::Status CheckNoKeyAsValue(std::string_view flag, std::span<const std::string> values);

// Returns a warning for each SPILLWAY_ variable that is set but not `known`. It suggests the
// nearest known one, or the first of several. `environment` is a null-terminated array of
// NAME=VALUE strings.
std::vector<std::string> WarnOfUnknownVariables(const char* const* environment,
                                                const std::vector<std::string>& known);

}  // namespace spillway
