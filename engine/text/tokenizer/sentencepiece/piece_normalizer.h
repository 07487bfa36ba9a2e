#pragma once

#include <string>
#include <string_view>

#include "base/status.h"

namespace spillway {

// The normalization rules in a SentencePiece tokenizer.model. It is thread-safe.
struct PieceNormalizer {
  [[nodiscard]] bool has_rules() const { return !trie.empty() || removes_extra_spaces; }
  // Both the text and the result have "▁" for each space. A leading one is kept, unless nothing
  // else remains.
  [[nodiscard]] absl::StatusOr<std::string> Apply(std::string_view marked) const;

  // Returns false if the map is malformed. A map is empty, or has a size, a double-array trie of
  // that size, and the NUL-terminated replacements that the trie's leaves point to.
  [[nodiscard]] bool SetCharacterMap(std::string_view map);

  std::string trie;
  std::string replacements;
  bool removes_extra_spaces = true;
};

}  // namespace spillway
