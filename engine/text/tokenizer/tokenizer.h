#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "engine/text/traced_text.h"

namespace spillway {

// Token texts by role: "bos_token", "eos_token", "pad_token" and so on.
using SpecialTokens = std::map<std::string, std::string>;

struct TokenizerSource;

// A tokenizer that gives the same ids as Hugging Face's transformers, or for a GGUF file as
// llama.cpp. It is immutable once loaded, so every method is thread-safe.
//
// A model with a padded vocabulary can emit ids that the tokenizer lacks. Those ids, and negative
// ones, have no text.
class Tokenizer {
 public:
  // Reads tokenizer.json, else tokenizer.model, else vocab.json with merges.txt, and the settings
  // beside them. The error is NotFound if there is none of these.
  static absl::StatusOr<std::unique_ptr<Tokenizer>> Load(const std::filesystem::path& folder);
  // Builds a tokenizer from the contents of tokenizer.json and tokenizer_config.json.
  static absl::StatusOr<std::unique_ptr<Tokenizer>> Parse(std::string_view tokenizer_json,
                                                          std::string_view config_json = "{}");
  // Builds a tokenizer from the source that `read` fills in.
  static absl::StatusOr<std::unique_ptr<Tokenizer>> Build(
      const std::function<absl::Status(TokenizerSource&)>& read);
  ~Tokenizer();

  // `add_special_tokens` adds what the post-processor puts around a text, usually BOS. Special
  // tokens spelled out in the text are recognized either way. Text that is not UTF-8 is an
  // InvalidArgument. The work stops with OutOfRange once it has made more than `max_ids`.
  [[nodiscard]] absl::StatusOr<std::vector<int32_t>> Encode(std::string_view text,
                                                            bool add_special_tokens,
                                                            size_t max_ids = SIZE_MAX) const;
  // Encodes a rendered chat. Text that the client wrote yields neither a special token nor one of
  // `framing_tokens`: it is split as ordinary text, even where it spells one. Without
  // `add_special_tokens` nothing is added, except the BOS that a GGUF file's template leaves out.
  [[nodiscard]] absl::StatusOr<std::vector<int32_t>> EncodeChat(
      const TracedText& text, std::span<const int32_t> framing_tokens,
      std::optional<bool> add_special_tokens, size_t max_ids = SIZE_MAX) const;
  // The result is always valid UTF-8: bytes that form no character become U+FFFD.
  [[nodiscard]] std::string Decode(std::span<const int32_t> ids, bool skip_special_tokens) const;

  // The bytes that the token adds in the middle of a text. They may be part of a character.
  [[nodiscard]] std::string_view TokenBytes(int32_t id) const;
  // Those bytes as valid UTF-8, for display. Different tokens may share a text.
  [[nodiscard]] std::string TokenText(int32_t id) const;
  [[nodiscard]] bool IsSpecial(int32_t id) const;
  // The special tokens that a text spells out, in order.
  [[nodiscard]] std::vector<int32_t> SpecialTokensIn(std::string_view text) const;
  // Looks up a token as tokenizer.json spells it, such as "<|im_end|>".
  [[nodiscard]] std::optional<int32_t> FindToken(std::string_view token) const;
  // Added tokens, special or not, are matched in a text before it is split into words.
  [[nodiscard]] const std::map<std::string, int32_t, std::less<>>& added_tokens() const;

  // One more than the highest id.
  [[nodiscard]] int vocab_size() const;
  [[nodiscard]] const SpecialTokens& special_tokens() const;
  [[nodiscard]] std::optional<int32_t> bos_id() const;
  [[nodiscard]] std::optional<int32_t> eos_id() const;

  // Whether a decoded text loses one leading space, which SentencePiece adds when it encodes.
  [[nodiscard]] bool strips_leading_space() const;

 private:
  struct Parts;
  explicit Tokenizer(std::unique_ptr<const Parts> parts);

  std::unique_ptr<const Parts> parts_;
};

}  // namespace spillway
