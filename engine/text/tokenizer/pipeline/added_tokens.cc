#include "engine/text/tokenizer/pipeline/added_tokens.h"

#include <utf8proc.h>

#include <algorithm>

#include "engine/text/interruption.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

// Letters, marks, digits, connectors such as "_", and the zero-width joiners.
bool IsWordCharacter(char32_t code_point) {
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(code_point));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || code_point == 0x200C || code_point == 0x200D;
}

bool TouchesWord(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && IsWordCharacter(PreviousCodePoint(text, begin))) ||
         (end < text.size() && IsWordCharacter(NextCodePoint(text, end)));
}

// A normalized token may start with SentencePiece's space, which may be the last character of the
// client's text. So spaces are ignored when a token's origin is checked.
std::string_view WithoutSpaces(std::string_view token) {
  const auto is_space = [](char32_t c) { return c == U'▁' || IsWhiteSpace(c); };
  const std::string_view rest = TrimRight(TrimLeft(token, is_space), is_space);
  return rest.empty() ? token : rest;
}

}  // namespace

AddedTokenMatcher::AddedTokenMatcher(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::erase_if(tokens_, [](const AddedToken& token) { return token.content.empty(); });
  std::ranges::sort(tokens_, {}, &AddedToken::content);
  for (const AddedToken& token : tokens_) first_bytes_.set(static_cast<uint8_t>(token.content[0]));
}

// Narrows the sorted tokens byte by byte, as a walk down a trie would.
const AddedToken* AddedTokenMatcher::LongestPrefixOf(std::string_view text,
                                                     const TracedText* traced,
                                                     const Encoding& encoding) const {
  const AddedToken* longest = nullptr;
  std::ranges::subrange candidates(tokens_);
  for (size_t depth = 0; depth < text.size(); ++depth) {
    const auto byte_at_depth = [depth](const AddedToken& token) {
      return depth < token.content.size() ? static_cast<uint8_t>(token.content[depth]) : -1;
    };
    const int byte = static_cast<uint8_t>(text[depth]);
    candidates = std::ranges::equal_range(candidates, byte, {}, byte_at_depth);
    if (candidates.empty()) break;
    const AddedToken& token = candidates.front();
    if (token.content.size() != depth + 1) continue;
    const bool forged =
        traced != nullptr && encoding.IsReserved(token.id) &&
        traced->OriginOf(WithoutSpaces(text.substr(0, depth + 1))) == Origin::kClient;
    if (!forged) longest = &token;
  }
  return longest;
}

absl::Status AddedTokenMatcher::Encode(
    std::string_view text, const TracedText* traced, Encoding& encoding,
    absl::FunctionRef<absl::Status(std::string_view)> encode) const {
  size_t encoded = 0;
  for (size_t position = 0; position < text.size() && !encoding.too_long();) {
    AllowInterruption();
    const bool may_match = first_bytes_[static_cast<uint8_t>(text[position])];
    const AddedToken* token =
        may_match ? LongestPrefixOf(text.substr(position), traced, encoding) : nullptr;
    if (token == nullptr) {
      ++position;
      continue;
    }
    const size_t begin = position;
    position += token->content.size();
    if (token->single_word && TouchesWord(text, begin, position)) continue;
    std::string_view before = text.substr(encoded, begin - encoded);
    if (token->lstrip) before = TrimRight(before, IsWhiteSpace);
    if (!before.empty()) SPILLWAY_RETURN_IF_ERROR(encode(before));
    encoding.ids.push_back(token->id);
    if (token->rstrip) {
      position = text.size() - TrimLeft(text.substr(position), IsWhiteSpace).size();
    }
    encoded = position;
  }
  if (encoded == text.size() || encoding.too_long()) return absl::OkStatus();
  return encode(text.substr(encoded));
}

}  // namespace spillway
