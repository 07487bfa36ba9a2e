#pragma once

#include <chrono>
#include <cstddef>

// The limits on one grammar, which a client supplies. docs/structured-output.md lists them.

namespace spillway {

inline constexpr int kMaxJsonWhiteSpace = 24;  // characters in a row, between JSON's tokens

// This applies to a response format's schema or choices, and separately to all tools together.
inline constexpr size_t kMaxGrammarSourceBytes = size_t{1} << 20;
inline constexpr int kMaxSchemaDepth = 64;
inline constexpr int kMaxSchemaKeys = 16384;  // of all its objects
inline constexpr int kMaxSubschemas = 32768;  // after allOf and anyOf are expanded
inline constexpr size_t kMaxAutomatonStates = size_t{1} << 17;  // for one string or number
inline constexpr int kMaxMultipleOf = 10000;
inline constexpr size_t kMaxGrammarChoices = 16384;
inline constexpr size_t kMaxPatternBytes = 16384;
inline constexpr size_t kMaxPatternDepth = 32;
inline constexpr int kMaxPatternRepeats = 100000;

inline constexpr std::chrono::seconds kMaxCompileTime(10);
inline constexpr std::chrono::seconds kMaxMaskTime(2);
// This applies to compiling, and then separately to each reply that follows the grammar.
inline constexpr size_t kMaxGrammarWorkBytes = size_t{256} << 20;

}  // namespace spillway
