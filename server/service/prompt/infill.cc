#include "server/service/prompt/infill.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

namespace spillway {
namespace {

struct InfillSpelling {
  std::string_view before_prefix;
  std::string_view before_suffix;
  std::string_view before_middle;  // empty if the middle directly follows the prefix
  bool suffix_first = false;
};

constexpr auto kInfillSpellings = std::to_array<InfillSpelling>({
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},        // Qwen, CodeGemma, Granite 4
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},              // StarCoder, Granite 3
    {"<fim-prefix>", "<fim-suffix>", "<fim-middle>"},              // SantaCoder
    {"▁<PRE>", "▁<SUF>", "▁<MID>"},                                // Code Llama
    {"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},        // DeepSeek
    {"<[fim-prefix]>", "<[fim-suffix]>", "<[fim-middle]>", true},  // Seed-Coder
    {"[PREFIX]", "[SUFFIX]", "", true},                            // Codestral
});

// A chat model's configuration often lists only the end of a turn.
constexpr auto kInfillEnds = std::to_array<std::string_view>(
    {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|fim_pad|>", "<|repo_name|>",
     "<|file_sep|>", "<|file_separator|>", "<fim_pad>", "<fim-pad>", "<repo_name>", "<file_sep>",
     "<filename>", "▁<EOT>", "<|EOT|>", "<｜end▁of▁sentence｜>"});

std::optional<InfillTokens> FindInfillBySpelling(const Tokenizer& tokenizer) {
  for (const InfillSpelling& spelling : kInfillSpellings) {
    const auto prefix = tokenizer.FindToken(spelling.before_prefix);
    const auto suffix = tokenizer.FindToken(spelling.before_suffix);
    const bool has_middle = !spelling.before_middle.empty();
    const auto middle = has_middle ? tokenizer.FindToken(spelling.before_middle) : std::nullopt;
    if (prefix && suffix && (middle || !has_middle)) {
      return InfillTokens{*prefix, *suffix, middle, spelling.suffix_first};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<InfillTokens> FindInfillTokens(const Tokenizer& tokenizer, const GgufHeader* gguf) {
  const auto in_gguf = [&](std::string_view role) -> std::optional<int32_t> {
    if (gguf == nullptr) return std::nullopt;
    const auto* id = gguf->Find<int64_t>(fmt::format("tokenizer.ggml.{}_token_id", role));
    if (id == nullptr || *id < 0 || *id >= tokenizer.vocab_size()) return std::nullopt;
    return static_cast<int32_t>(*id);
  };
  // The spelling goes first, since the keys do not say in which order the parts come.
  std::optional<InfillTokens> tokens = FindInfillBySpelling(tokenizer);
  for (const auto& [prefix, suffix, middle] :
       {std::array{in_gguf("fim_pre"), in_gguf("fim_suf"), in_gguf("fim_mid")},
        std::array{in_gguf("prefix"), in_gguf("suffix"), in_gguf("middle")}}) {
    if (!tokens && prefix && suffix && middle) tokens = InfillTokens{*prefix, *suffix, middle};
  }
  if (!tokens) return std::nullopt;

  tokens->stops = {tokens->before_prefix, tokens->before_suffix};
  const auto add_stop = [&](std::optional<int32_t> id) {
    if (id) tokens->stops.push_back(*id);
  };
  add_stop(tokens->before_middle);
  for (const std::string_view end : kInfillEnds) add_stop(tokenizer.FindToken(end));
  for (const char* role : {"fim_pad", "fim_rep", "fim_sep"}) add_stop(in_gguf(role));
  return tokens;
}

// In training, SentencePiece put its leading space before the prefix, but not before the suffix.
absl::StatusOr<std::vector<int32_t>> InfillEncoder::EncodePrefix(const std::string& text) const {
  return EncodeExactly(tokenizer_.strips_leading_space() && !text.empty() ? ' ' + text : text);
}

absl::StatusOr<std::vector<int32_t>> InfillEncoder::EncodePrompt(const std::vector<int32_t>& prefix,
                                                                 const std::string& suffix,
                                                                 bool add_bos) const {
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<int32_t> suffix_ids, EncodeExactly(suffix));
  // Of the tokens that go around a text, only BOS belongs here.
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<int32_t> ids, tokenizer_.Encode("", add_bos));
  ids.resize(!ids.empty() && ids.front() == tokenizer_.bos_id() ? 1 : 0);
  std::array parts = {std::pair(tokens_.before_prefix, &prefix),
                      std::pair(tokens_.before_suffix, &suffix_ids)};
  if (tokens_.suffix_first) std::ranges::reverse(parts);
  for (const auto& [marker, part] : parts) {
    ids.push_back(marker);
    ids.insert(ids.end(), part->begin(), part->end());
  }
  if (tokens_.before_middle) ids.push_back(*tokens_.before_middle);
  return ids;
}

absl::StatusOr<std::vector<int32_t>> InfillEncoder::EncodeText(std::string text) const {
  return tokenizer_.EncodeChat(TracedText(std::move(text), Origin::kClient), tokens_.stops,
                               /*add_special_tokens=*/false, max_ids_);
}

// SentencePiece's space goes to a character that merges with nothing, whose tokens are then
// dropped.
absl::StatusOr<std::vector<int32_t>> InfillEncoder::EncodeExactly(const std::string& text) const {
  if (!tokenizer_.strips_leading_space()) return EncodeText(text);
  const std::string lead = "☺";
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<int32_t> lead_ids, EncodeText(lead));
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<int32_t> ids, EncodeText(lead + text));
  const auto [lead_end, text_start] = std::ranges::mismatch(lead_ids, ids);
  if (lead_end != lead_ids.end()) return EncodeText(text);
  ids.erase(ids.begin(), text_start);
  return ids;
}

}  // namespace spillway
