#include "engine/text/grammar/grammar.h"

#include <algorithm>
#include <string>
#include <utility>

#include "engine/text/utf8.h"

namespace spillway {
namespace {

// xgrammar caches the masks of rules that grammars share, such as that of a JSON string.
constexpr int64_t kSharedMaskBytes = int64_t{192} << 20;  // xgrammar uses a third of it

bool IsNeverUtf8(unsigned char byte) { return byte == 0xC0 || byte == 0xC1 || byte > 0xF4; }

xgrammar::TokenizerInfo MakeTokenizerInfo(const Tokenizer& tokenizer, int vocab_size,
                                          std::span<const int32_t> end_tokens) {
  std::vector<std::string> texts(vocab_size);
  for (int32_t id = 0; id < vocab_size; ++id) {
    const std::string_view bytes = tokenizer.TokenBytes(id);
    const bool ends = std::ranges::find(end_tokens, id) != end_tokens.end();
    if (!ends && !tokenizer.IsSpecial(id) && std::ranges::none_of(bytes, IsNeverUtf8)) {
      texts[id] = bytes;
    }
  }
  return xgrammar::TokenizerInfo(texts, xgrammar::VocabType::RAW, vocab_size,
                                 /*stop_token_ids=*/std::vector<int32_t>());
}

}  // namespace

GrammarVocabulary::GrammarVocabulary(std::shared_ptr<const Tokenizer> model_tokenizer,
                                     int vocab_size, std::span<const int32_t> end_tokens)
    : tokenizer(std::move(model_tokenizer)),
      size(vocab_size),
      leading_space(EmptyMask(vocab_size)),
      info(MakeTokenizerInfo(*tokenizer, vocab_size, end_tokens)),
      // Masks are computed when first needed, since most of a large grammar's never are.
      compiler(info, /*max_threads=*/1, /*cache_enabled=*/true, kSharedMaskBytes,
               /*enable_dynamic_compilation=*/true) {
  for (int32_t id = 0; id < vocab_size; ++id) {
    const std::string_view bytes = tokenizer->TokenBytes(id);
    SetAllowed(leading_space, id, bytes.starts_with(' '));
    if (!bytes.empty() && IsUtf8Continuation(bytes.front())) continuation_tokens.push_back(id);
    if (bytes.find_first_of("\"\\,<>") != std::string_view::npos) punctuation_tokens.push_back(id);
  }
}

void GrammarVocabulary::MaskInvalidUtf8(uint8_t last_byte, TokenMask& mask) const {
  if (last_byte < 0xE0) return;
  const Utf8ByteRange valid = Utf8ContinuationsAfter(last_byte);
  for (const int32_t id : continuation_tokens) {
    if (!valid.contains(tokenizer->TokenBytes(id).front())) SetAllowed(mask, id, false);
  }
}

}  // namespace spillway
