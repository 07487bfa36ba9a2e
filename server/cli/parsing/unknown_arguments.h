#pragma once

#include <CLI/CLI.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

// Errors and warnings about arguments and variables that no flag takes. Any of them could be an API
// key, so no message repeats a value.

namespace spillway {

// Refuses an unknown command, or the first flag that the command does not take, and says what to
// write instead. CLI11 cannot find these, since it would read llama.cpp's `-hf` as `-h -f`.
absl::Status CheckNamesAreKnown(const CLI::App& app, std::span<const std::string> arguments);

// For an argument that is neither a flag, nor its value, nor the model.
absl::Status StrayValueError();

// Refuses `--host --api-key=KEY`, which is what an empty variable after `--host` leaves.
absl::Status CheckNoKeyAsValue(std::string_view flag, std::span<const std::string> values);

// Returns a warning for each SPILLWAY_ variable that is set but not `known`. It suggests the
// nearest known one, or the first of several. `environment` is a null-terminated array of
// NAME=VALUE strings.
std::vector<std::string> WarnOfUnknownVariables(const char* const* environment,
                                                const std::vector<std::string>& known);

}  // namespace spillway
