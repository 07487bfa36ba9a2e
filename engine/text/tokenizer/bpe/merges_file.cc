#include "engine/text/tokenizer/bpe/merges_file.h"

#include <algorithm>

#include "engine/text/text_file.h"
#include "engine/text/tokenizer/bpe/bpe_model.h"
#include "engine/text/tokenizer/bpe/qwen_patterns.h"
#include "engine/text/tokenizer/tokenizer_config.h"

namespace spillway {
namespace {

constexpr std::string_view kGpt2Components = R"({
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "ByteLevel"}]},
  "decoder": {"type": "ByteLevel"}})";

nlohmann::json ByteLevelComponents(bool qwen, bool adds_prefix) {
  nlohmann::json components = nlohmann::json::parse(kGpt2Components);
  nlohmann::json& steps = components["pre_tokenizer"]["pretokenizers"];
  steps[0]["add_prefix_space"] = adds_prefix;
  if (qwen) {
    components["normalizer"]["type"] = "NFC";
    steps[0]["use_regex"] = false;
    steps[1]["type"] = "Split";
    steps[1]["pattern"]["Regex"] = kQwen2Regex;
    steps[0].swap(steps[1]);
  }
  return components;
}

absl::StatusOr<bool> IsQwenStyle(const std::filesystem::path& folder,
                                 const nlohmann::json& config) {
  const std::string name = TextOf(config, "tokenizer_class");
  if (name.starts_with("Qwen2") || name.starts_with("Qwen3_5")) return true;
  if (name.starts_with("GPT2")) return false;
  if (!name.empty()) {
    return InvalidArgument(
        "vocab.json is read only for the tokenizers of GPT-2, Qwen2 and Qwen3.5, not {:.80}; "
        "add the model's tokenizer.json to {}",
        name, folder.string());
  }
  SPILLWAY_ASSIGN_OR_RETURN(const nlohmann::json model, ReadJsonSettings(folder / "config.json"));
  return TextOf(model, "model_type").starts_with("qwen");
}

nlohmann::json LinesOfMerges(std::string_view rest) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());
  nlohmann::json lines = nlohmann::json::array();
  while (!rest.empty()) {
    const size_t end = std::min(rest.find_first_of("\r\n"), rest.size());
    if (end > 0) lines.emplace_back(rest.substr(0, end));
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  return lines;
}

// A file cut at the end of a line parses. But each token other than the bytes and a few markers,
// such as <|endoftext|>, is made by a merge.
bool LacksMerges(const nlohmann::json& model) {
  constexpr size_t kBytes = 256;
  constexpr size_t kSpareTokens = 16;
  size_t ordinary = 0;
  for (const auto& [token, id] : model.at("vocab").get_ref<const nlohmann::json::object_t&>()) {
    if (!token.starts_with('<') && !token.starts_with('[')) ++ordinary;
  }
  return ordinary > model.at("merges").size() + kBytes + kSpareTokens;
}

}  // namespace

absl::StatusOr<TokenizerSource> ReadMergesSource(const std::filesystem::path& folder,
                                                 nlohmann::json config) {
  SPILLWAY_ASSIGN_OR_RETURN(const bool qwen, IsQwenStyle(folder, config));
  nlohmann::json model;
  SPILLWAY_ASSIGN_OR_RETURN(const std::string tokens, ReadTextFile(folder / "vocab.json"));
  SPILLWAY_ASSIGN_OR_RETURN(model["vocab"], ParseJsonSettings(tokens, "vocab.json"));
  SPILLWAY_ASSIGN_OR_RETURN(const std::string merges, ReadTextFile(folder / "merges.txt"));
  model["merges"] = LinesOfMerges(merges);
  if (LacksMerges(model)) {
    return InvalidArgument("{} has too few merges for vocab.json; download it again",
                           (folder / "merges.txt").string());
  }
  TokenizerSource source;
  SPILLWAY_ASSIGN_OR_RETURN(source.vocabulary, BpeModel::FromJson(model, "merges.txt"));
  source.components = ByteLevelComponents(qwen, FlagOf(config, "add_prefix_space", false));
  UseQwen35PatternIfDue(folder, config, source.components);
  for (const char* role : {"eos_token", "unk_token", qwen ? "pad_token" : "bos_token"}) {
    DefaultSpecialToken(role, "<|endoftext|>", config);
  }
  source.config = std::move(config);
  return source;
}

}  // namespace spillway
