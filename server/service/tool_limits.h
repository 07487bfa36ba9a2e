#pragma once

#include <cstddef>

// Bounds on the tools of one request, far above what real use brings. docs/tools.md lists them.

namespace spillway {

inline constexpr size_t kMaxTools = 1024;
inline constexpr size_t kMaxToolBytes = size_t{1} << 20;  // a description and parameters together
inline constexpr size_t kMaxPastToolCalls = 65536;
// Over the parameters of all tools and the arguments of all past calls.
inline constexpr size_t kMaxToolJsonValues = size_t{1} << 20;

}  // namespace spillway
