#pragma once

#include <string>
#include <string_view>

#include "base/status.h"

namespace spillway {

// The normalization rules in a tokenizer.model. Safe on any thread.
struct PieceNormalizer {
  [[nodiscard]] bool has_rules() const { return !trie.empty() || squeezes_spaces; }
  // Both the text and the result have "▁" for each space. A leading one stays, if anything does.
  [[nodiscard]] absl::StatusOr<std::string> Apply(std::string_view marked) const;

  // False if the map is malformed. It is empty, or a size, a double-array trie of that size, and
  // the replacements that the trie's leaves point to, each ending in NUL.
  [[nodiscard]] bool SetCharacterMap(std::string_view map);

  std::string trie;
  std::string replacements;
  bool squeezes_spaces = true;
};

}  // namespace spillway
