#pragma once

// Follows a reply through its grammar, and says after each token which tokens may come next.

#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string_view>
#include <vector>

#include "base/status.h"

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

struct Grammar;

// What may follow a reply so far.
struct NextTokens {
  TokenMask mask;         // never allows an end token; see `complete`
  bool complete = false;  // the reply may end here
};

const NextTokens& FirstTokens(const Grammar& grammar);

// One thread at a time may use a cursor. It cannot be used after an error.
class GrammarCursor {
 public:
  explicit GrammarCursor(std::shared_ptr<const Grammar> grammar);
  ~GrammarCursor();

  // Computes the first mask, which the compiler stores for FirstTokens.
  absl::StatusOr<NextTokens> Start(std::stop_token stop);
  // Takes the place of Start for an answer whose beginning is given. Returns nothing if the grammar
  // does not allow that beginning.
  absl::StatusOr<std::optional<NextTokens>> StartAfter(std::string_view text, std::stop_token stop);
  // Accepts a token that the last mask allowed. There is no need to call Start first.
  absl::StatusOr<NextTokens> Advance(int32_t token, std::stop_token stop = {});

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace spillway
