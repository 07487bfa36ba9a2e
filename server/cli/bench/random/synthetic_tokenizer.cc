#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "server/cli/bench/random/random_parts.h"

namespace spillway {
namespace {

constexpr const char* kTurnStart = "<|im_start|>";
constexpr const char* kTurnEnd = "<|im_end|>";
constexpr const char* kChatTemplate =
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

// Byte-level vocabularies spell printable Latin-1 bytes as themselves, and the rest from U+0100 up.
std::vector<std::string> SpellBytes() {
  std::vector<std::string> spellings;
  int next_spare = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const int code_point = printable ? byte : next_spare++;
    if (code_point < 0x80) {
      spellings.emplace_back(1, static_cast<char>(code_point));
    } else {
      spellings.push_back({static_cast<char>(0xC0 | code_point >> 6),
                           static_cast<char>(0x80 | (code_point & 0x3F))});
    }
  }
  return spellings;
}

nlohmann::json MakeBpeModel(const SyntheticVocabulary& vocabulary) {
  nlohmann::json model = {{"type", "BPE"}, {"merges", vocabulary.merges}};
  nlohmann::json& ids = model["vocab"];
  for (int id = 0; id < vocabulary.first_marker; ++id) ids[vocabulary.tokens[id]] = id;
  return model;
}

nlohmann::json MakeMarker(int id, const char* content) {
  return {{"id", id},        {"content", content}, {"special", true},    {"single_word", false},
          {"lstrip", false}, {"rstrip", false},    {"normalized", false}};
}

}  // namespace

// Each word is an earlier word, or the space, and one more letter.
SyntheticVocabulary MakeSyntheticVocabulary(int vocab_size) {
  constexpr size_t kLetters = 26;
  const int first_marker = vocab_size - 2;
  std::vector<std::string> tokens = SpellBytes();
  std::vector<std::string> merges;
  const size_t first_word = tokens.size();
  for (size_t word = 0; std::cmp_less(tokens.size(), first_marker); ++word) {
    const std::string stem = tokens[word < kLetters ? ' ' : first_word + word / kLetters - 1];
    const auto letter = static_cast<char>('a' + word % kLetters);
    tokens.push_back(stem + letter);
    merges.push_back(stem + ' ' + letter);
  }
  tokens.emplace_back(kTurnStart);
  tokens.emplace_back(kTurnEnd);
  return {std::move(tokens), std::move(merges), first_marker, first_marker + 1, kChatTemplate};
}

SyntheticTokenizer MakeSyntheticTokenizer(int vocab_size) {
  const SyntheticVocabulary vocabulary = MakeSyntheticVocabulary(vocab_size);
  const int start_token = vocabulary.first_marker;
  const int end_token = vocabulary.end_token;
  const nlohmann::json byte_level = {{"type", "ByteLevel"},
                                     {"add_prefix_space", false},
                                     {"trim_offsets", false},
                                     {"use_regex", true}};
  const nlohmann::json tokenizer = {
      {"version", "1.0"},
      {"added_tokens", {MakeMarker(start_token, kTurnStart), MakeMarker(end_token, kTurnEnd)}},
      {"normalizer", nullptr},
      {"pre_tokenizer", byte_level},
      {"post_processor", nullptr},
      {"decoder", byte_level},
      {"model", MakeBpeModel(vocabulary)}};
  // For a padding or unknown token left unstated, transformers adds one past the vocabulary.
  const nlohmann::json config = {{"tokenizer_class", "PreTrainedTokenizerFast"},
                                 {"eos_token", kTurnEnd},
                                 {"pad_token", kTurnEnd},
                                 {"unk_token", nullptr},
                                 {"chat_template", kChatTemplate}};
  return {
      .tokenizer_json = tokenizer.dump(), .config_json = config.dump(2), .end_token = end_token};
}

}  // namespace spillway
