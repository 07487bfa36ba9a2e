#pragma once

#include <cstddef>

// Limits on one request, far above what real use needs. The API reference lists them.

namespace spillway {

inline constexpr size_t kMaxRequestBytes = size_t{32} << 20;
inline constexpr size_t kMaxRequestIdBytes = 128;  // a longer one is cut
inline constexpr size_t kMaxCacheSaltBytes = 1024;
inline constexpr int kMaxJsonDepth = 64;
// A parsed value takes tens of times the space of its text.
inline constexpr size_t kMaxJsonValues = size_t{1} << 22;
// This limit is for JSON that a template sees, since keeping its key order has a quadratic cost.
inline constexpr size_t kMaxTemplateJsonValues = 8192;
inline constexpr int kMaxChoices = 256;  // prompts times n
// Counts echoed tokens and their alternatives over all choices, since a reply holds them all at
// once.
inline constexpr int kMaxEchoedEntries = 1 << 21;
// Counts generated tokens and their alternatives in an unstreamed reply with log-probabilities.
inline constexpr int kMaxHeldLogprobs = 1 << 21;
inline constexpr size_t kMaxMessages = 16384;
inline constexpr size_t kMaxStopStrings = 64;
inline constexpr size_t kMaxStopStringBytes = 1024;
inline constexpr size_t kMaxStopTokens = 1024;
inline constexpr size_t kMaxLogitBiases = 4096;

inline constexpr size_t kMaxTools = 1024;
inline constexpr size_t kMaxToolBytes = size_t{1} << 20;  // a description and parameters together
inline constexpr size_t kMaxPastToolCalls = 65536;
// Counted over the parameters of all tools and the arguments of all past calls.
inline constexpr size_t kMaxToolJsonValues = size_t{1} << 20;

}  // namespace spillway
