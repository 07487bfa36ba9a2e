#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>

#include "base/status.h"
#include "engine/text/grammar/token_mask.h"

namespace spillway {

struct Grammar;

// What may follow a reply so far.
struct NextTokens {
  TokenMask mask;         // never has an end token
  bool complete = false;  // the reply may end here
};

const NextTokens& FirstTokens(const Grammar& grammar);

// Follows one reply through a grammar. It is for one thread at a time, and of no use after an
// error.
class GrammarCursor {
 public:
  explicit GrammarCursor(std::shared_ptr<const Grammar> grammar);
  ~GrammarCursor();

  // Works out what FirstTokens gives.
  absl::StatusOr<NextTokens> Start(std::stop_token stop);
  // Takes a token that the last mask allowed. Start need not come first.
  absl::StatusOr<NextTokens> Advance(int32_t token, std::stop_token stop = {});

 private:
  class Walk;
  std::unique_ptr<Walk> walk_;
};

}  // namespace spillway
