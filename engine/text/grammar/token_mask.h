#pragma once

#include <cstdint>
#include <vector>

namespace spillway {

// Bit t % 32 of word t / 32 allows token t.
using TokenMask = std::vector<uint32_t>;

inline TokenMask EmptyMask(int vocab_size) { return TokenMask((vocab_size + 31) / 32); }

inline bool Allows(const TokenMask& mask, int32_t token) {
  return (mask[token / 32] >> (token % 32) & 1) != 0;
}

inline void SetAllowed(TokenMask& mask, int32_t token, bool allowed) {
  const uint32_t bit = uint32_t{1} << (token % 32);
  mask[token / 32] = allowed ? mask[token / 32] | bit : mask[token / 32] & ~bit;
}

}  // namespace spillway
