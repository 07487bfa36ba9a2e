#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace spillway {

// Lets a sequence start from what earlier ones computed. A cached prefix counts as spare memory
// until a slot uses it, and is evicted whenever a step needs the room. Sequences share prefixes
// only within one `scope`. Only the engine's thread may use it.
class PrefixCache {
 public:
  using Tokens = std::span<const int32_t>;

  virtual ~PrefixCache() = default;

  // Starts an empty slot with the longest cached prefix of `tokens`, and returns its length. What
  // the slot inserts later goes into the same scope.
  [[nodiscard]] virtual int MatchPrefix(int slot, Tokens tokens, std::string_view scope) = 0;
  // Caches the start of a slot's sequence. The tokens must have been submitted for all layers, and
  // may not be submitted again.
  virtual void InsertPrefix(int slot, Tokens tokens) = 0;
  // Counts the tokens of a match that other slots hold, and that so need no more memory.
  [[nodiscard]] virtual int SharedTokens(Tokens tokens, std::string_view scope) const = 0;
  // Counts how far `tokens` agree with any cached sequence, even where no snapshot allows a match.
  [[nodiscard]] virtual int CommonPrefixLength(Tokens tokens, std::string_view scope) const = 0;

  // A recurrent state cannot go back, so with one a prefix matches only up to a snapshot of it.
  // Snapshots are kept if there is room. In the first two calls, `tokens` are all that the slot has
  // been given. Without recurrent states, the three do nothing.
  //
  // Copies the slot's state, which must be at the end of a page.
  virtual void CopyToSnapshot(int /*slot*/, Tokens /*tokens*/) {}
  // Takes the slot's own state, which needs no copy. The slot must be released next.
  virtual void MoveToSnapshot(int /*slot*/, Tokens /*tokens*/) {}
  // Marks the snapshot that MatchPrefix would find as recently used.
  virtual void TouchSnapshot(Tokens /*tokens*/, std::string_view /*scope*/) {}
};

}  // namespace spillway
