#include "engine/text/tokenizer/sentencepiece/piece_normalizer.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "engine/text/interruption.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

constexpr uint32_t kTrieValueBit = 1U << 31;
constexpr uint32_t kTrieLeafBit = 1U << 8;
// Real rules are far shorter, on either side. The bound keeps a damaged map's cost linear.
constexpr size_t kLongestRule = 64;

// An index outside the trie gives a unit that matches no byte.
uint32_t TrieUnit(std::string_view trie, size_t index) {
  uint32_t unit = UINT32_MAX;
  if (index >= trie.size() / sizeof(unit)) return unit;
  std::memcpy(&unit, &trie[index * sizeof(unit)], sizeof(unit));
  return unit;
}

uint32_t TrieOffset(uint32_t unit) { return (unit >> 10) << ((unit & (1U << 9)) != 0 ? 8 : 0); }

struct CharacterRule {
  size_t matched = 1;
  std::string_view replacement;
};

// With no rule, the first byte stands for itself.
CharacterRule LongestRule(const PieceNormalizer& rules, std::string_view text) {
  CharacterRule rule = {.replacement = text.substr(0, 1)};
  uint32_t node = TrieOffset(TrieUnit(rules.trie, 0));
  for (size_t length = 1; length <= std::min(text.size(), kLongestRule); ++length) {
    const auto byte = static_cast<uint8_t>(text[length - 1]);
    const uint32_t unit = TrieUnit(rules.trie, node ^ byte);
    if ((unit & (kTrieValueBit | 0xFF)) != byte) break;
    node ^= byte ^ TrieOffset(unit);
    if ((unit & kTrieLeafBit) == 0) continue;
    const size_t start = TrieUnit(rules.trie, node) & ~kTrieValueBit;
    if (start >= rules.replacements.size()) break;
    const auto rest = std::string_view(rules.replacements).substr(start, kLongestRule);
    rule = {length, rest.substr(0, rest.find('\0'))};
  }
  return rule;
}

std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to) {
  std::string replaced;
  for (size_t found = 0; (found = text.find(from)) != std::string_view::npos;) {
    replaced.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
    AllowInterruption(found + 1);
  }
  replaced += text;
  return replaced;
}

}  // namespace

bool PieceNormalizer::SetCharacterMap(std::string_view map) {
  if (map.empty()) return true;
  const size_t trie_bytes = TrieUnit(map, 0);
  if (trie_bytes + sizeof(uint32_t) >= map.size()) return false;
  trie = map.substr(sizeof(uint32_t), trie_bytes);
  replacements = map.substr(sizeof(uint32_t) + trie_bytes);
  return true;
}

absl::StatusOr<std::string> PieceNormalizer::Apply(std::string_view marked) const {
  const std::string text = ReplaceAll(marked, "▁", " ");
  std::string result = text.starts_with(' ') ? " " : "";
  for (std::string_view rest = std::string_view(text).substr(result.size()); !rest.empty();) {
    const CharacterRule rule = LongestRule(*this, rest);
    rest.remove_prefix(rule.matched);
    AllowInterruption();
    for (const char byte : rule.replacement) {
      const bool extra = byte == ' ' && (result.empty() || result.back() == ' ');
      if (!extra || !removes_extra_spaces) result += byte;
    }
  }
  if (removes_extra_spaces && result.ends_with(' ')) result.pop_back();
  if (!IsValidUtf8(result)) {
    return InvalidArgument("tokenizer.model has a damaged character map; download it again");
  }
  return ReplaceAll(result, " ", "▁");
}

}  // namespace spillway
