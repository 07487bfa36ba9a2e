#pragma once

#include <cstddef>

// Bounds on one request, far above what real use brings. docs/api.md lists them.

namespace spillway {

inline constexpr size_t kMaxRequestBytes = size_t{32} << 20;
inline constexpr size_t kMaxRequestIdBytes = 128;  // a longer one is cut
inline constexpr size_t kMaxCacheSaltBytes = 1024;
inline constexpr int kMaxJsonDepth = 64;
// A parsed value takes tens of times the space of its text.
inline constexpr size_t kMaxJsonValues = size_t{1} << 22;
// For JSON that a template sees, which keeps its key order at a quadratic cost.
inline constexpr size_t kMaxTemplateJsonValues = 8192;
inline constexpr int kMaxChoices = 256;  // prompts times n
// Echoed tokens and their alternatives, over all choices. A reply holds them all at once.
inline constexpr int kMaxEchoedEntries = 1 << 21;
// The same for the generated tokens of an unstreamed reply with log-probabilities.
inline constexpr int kMaxHeldLogprobs = 1 << 21;
inline constexpr size_t kMaxMessages = 16384;
inline constexpr size_t kMaxStopStrings = 64;
inline constexpr size_t kMaxStopStringBytes = 1024;
inline constexpr size_t kMaxStopTokens = 1024;
inline constexpr size_t kMaxLogitBiases = 4096;

}  // namespace spillway
