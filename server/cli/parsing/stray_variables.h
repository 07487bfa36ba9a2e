#pragma once

#include <string>
#include <vector>

namespace spillway {

// A warning for each SPILLWAY_ variable that is set but not `known`, with the nearest that is; of
// equally near ones, the first. `environment` is NAME=VALUE texts up to a null. No value is shown.
std::vector<std::string> WarnOfStrayVariables(const char* const* environment,
                                              const std::vector<std::string>& known);

}  // namespace spillway
