#include "engine/text/tokenizer/tokenizer_source.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/file.h"
#include "engine/checkpoint/missing_metadata.h"
#include "engine/text/text_file.h"
#include "engine/text/tokenizer/bpe/bpe_model.h"
#include "engine/text/tokenizer/sentencepiece/piece_model.h"
#include "engine/text/tokenizer/tokenizer_config.h"

namespace spillway {
namespace {

// Qwen's tokenizers split text by these regexes. Qwen3.5's keeps combining marks in their words.
constexpr std::string_view kQwen2Regex =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35Regex =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

bool IsQwen35(const std::filesystem::path& folder, TokenizerSource& source) {
  const auto name = source.Fields(source.config).String("tokenizer_class");
  if (name && name->starts_with("Qwen3_5")) return true;
  const auto model = ReadJsonSettings(folder / "config.json");
  return model.ok() &&
         source.Fields(*model).String("model_type").value_or("").starts_with("qwen3_5");
}

// Qwen3.5's checkpoints name Qwen2's tokenizer class, and some that were saved through that class
// hold Qwen2's regex. So, as in transformers, the model's type decides which regex is used.
void CorrectQwen35Regex(const std::filesystem::path& folder, TokenizerSource& source) {
  if (!JsonFields(source.components).Section("pre_tokenizer").IsArray("pretokenizers")) return;
  for (nlohmann::json& step : source.components["pre_tokenizer"]["pretokenizers"]) {
    if (JsonFields(step).Section("pattern").String("Regex") == kQwen2Regex &&
        IsQwen35(folder, source)) {
      step["pattern"]["Regex"] = kQwen35Regex;
    }
  }
}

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

// vocab.json and merges.txt do not say how text is split into words. That follows from the class of
// the tokenizer, or else from the model's type.
absl::StatusOr<bool> IsQwenStyle(const std::filesystem::path& folder, TokenizerSource& source) {
  const std::string name = source.Fields(source.config).String("tokenizer_class").value_or("");
  if (name.starts_with("Qwen2") || name.starts_with("Qwen3_5")) return true;
  if (name.starts_with("GPT2")) return false;
  if (!name.empty()) {
    return InvalidArgument(
        "vocab.json is read only for the tokenizers of GPT-2, Qwen2 and Qwen3.5, not {:.80}; "
        "add the model's tokenizer.json to {}",
        name, folder.string());
  }
  SPILLWAY_ASSIGN_OR_RETURN(const nlohmann::json model, ReadJsonSettings(folder / "config.json"));
  return source.Fields(model).String("model_type").value_or("").starts_with("qwen");
}

nlohmann::json LinesOfMerges(std::string_view rest) {
  nlohmann::json lines = nlohmann::json::array();
  while (!rest.empty()) {
    const size_t end = std::min(rest.find_first_of("\r\n"), rest.size());
    if (end > 0) lines.emplace_back(rest.substr(0, end));
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  return lines;
}

// A merges.txt that was cut at the end of a line still parses. But a merge makes every token other
// than the bytes and a few markers such as <|endoftext|>, so the counts show the loss.
bool LacksMerges(const nlohmann::json& model) {
  constexpr size_t kBytes = 256;
  constexpr size_t kSpareTokens = 16;
  size_t ordinary = 0;
  for (const auto& [token, id] : model.at("vocab").get_ref<const nlohmann::json::object_t&>()) {
    if (!token.starts_with('<') && !token.starts_with('[')) ++ordinary;
  }
  return ordinary > model.at("merges").size() + kBytes + kSpareTokens;
}

absl::Status ReadVocabAndMerges(const std::filesystem::path& folder, TokenizerSource& source) {
  SPILLWAY_ASSIGN_OR_RETURN(const bool qwen, IsQwenStyle(folder, source));
  nlohmann::json model;
  SPILLWAY_ASSIGN_OR_RETURN(const std::string tokens, ReadTextFile(folder / "vocab.json"));
  SPILLWAY_ASSIGN_OR_RETURN(model["vocab"], ParseJsonSettings(tokens, "vocab.json"));
  SPILLWAY_ASSIGN_OR_RETURN(const std::string merges, ReadTextFile(folder / "merges.txt"));
  model["merges"] = LinesOfMerges(merges);
  if (LacksMerges(model)) {
    return InvalidArgument("{} has too few merges for vocab.json; download it again",
                           (folder / "merges.txt").string());
  }
  SPILLWAY_ASSIGN_OR_RETURN(source.vocabulary,
                            BpeModel::FromJson(source.Fields(model), "merges.txt"));
  const bool adds_prefix = source.Fields(source.config).Bool("add_prefix_space").value_or(false);
  source.components = ByteLevelComponents(qwen, adds_prefix);
  CorrectQwen35Regex(folder, source);
  for (const char* role : {"eos_token", "unk_token", qwen ? "pad_token" : "bos_token"}) {
    DefaultSpecialToken(role, "<|endoftext|>", source.config);
  }
  return absl::OkStatus();
}

constexpr std::string_view kPieceComponents = R"({
  "pre_tokenizer": {"type": "Metaspace", "split": false},
  "decoder": {"type": "Sequence", "decoders": [{"type": "Metaspace"}, {"type": "ByteFallback"}]}})";

nlohmann::json PieceComponents(const PieceFile& file, const JsonFields& config) {
  // The legacy rule puts a space after each added token as well as at the start.
  const char* scheme = config.Bool("legacy").value_or(false) ? "always" : "first";
  if (!config.Bool("add_prefix_space").value_or(file.adds_prefix)) scheme = "never";
  nlohmann::json components = nlohmann::json::parse(kPieceComponents);
  components["pre_tokenizer"]["prepend_scheme"] = scheme;
  components["decoder"]["decoders"][0]["prepend_scheme"] = scheme;
  return components;
}

void DeclareReservedPieces(const PieceFile& file, nlohmann::json& config) {
  using enum PieceFile::Kind;
  for (int32_t id = 0; id < std::ssize(file.pieces); ++id) {
    const auto& [text, score, kind] = file.pieces[id];
    if (kind == kUnknown || kind == kControl || kind == kUserDefined) {
      DeclareAddedToken(id, text, kind != kUserDefined, config);
    }
  }
}

// The settings and their defaults are those of transformers' LlamaTokenizer.
absl::Status ReadSentencePiece(const std::filesystem::path& path, TokenizerSource& source) {
  SPILLWAY_ASSIGN_OR_RETURN(const std::string contents, ReadTextFile(path));
  SPILLWAY_ASSIGN_OR_RETURN(PieceFile file, PieceFile::Parse(contents, path.string()));
  nlohmann::json& config = source.config;
  source.components = PieceComponents(file, source.Fields(config));
  DeclareReservedPieces(file, config);
  DefaultSpecialToken("bos_token", "<s>", config);
  DefaultSpecialToken("eos_token", "</s>", config);
  DefaultSpecialToken("unk_token", "<unk>", config);
  config["add_bos_token"] = source.Fields(config).Bool("add_bos_token").value_or(true);
  source.vocabulary = std::make_unique<PieceModel>(std::move(file));
  return absl::OkStatus();
}

}  // namespace

absl::Status ParseTokenizerJson(std::string_view text, TokenizerSource& source) {
  SPILLWAY_ASSIGN_OR_RETURN(source.components, ParseJsonSettings(text, "tokenizer.json"));
  const JsonFields file = source.Fields(source.components);
  file.Require("model", "an object");
  SPILLWAY_ASSIGN_OR_RETURN(source.vocabulary, BpeModel::FromJson(file.Section("model")));
  // Checkpoints of the LlamaTokenizer class were trained with what their config says, and some have
  // a post-processor that disagrees.
  const auto name = source.Fields(source.config).String("tokenizer_class");
  source.config_sets_bos_and_eos = name && name->starts_with("Llama");
  return absl::OkStatus();
}

absl::Status ReadTokenizerSource(const std::filesystem::path& folder, TokenizerSource& source) {
  SPILLWAY_ASSIGN_OR_RETURN(source.config, ReadTokenizerConfig(folder));
  if (EntryExists(folder / "tokenizer.json")) {
    SPILLWAY_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(folder / "tokenizer.json"));
    SPILLWAY_RETURN_IF_ERROR(ParseTokenizerJson(text, source));
    CorrectQwen35Regex(folder, source);
    return absl::OkStatus();
  }
  const bool has_pieces = EntryExists(folder / "tokenizer.model");
  if (!has_pieces && !EntryExists(folder / "vocab.json")) {
    return MissingMetadata(folder, "tokenizer.json, tokenizer.model or vocab.json");
  }
  SPILLWAY_RETURN_IF_ERROR(DeclareListedTokens(folder, source.config));
  return has_pieces ? ReadSentencePiece(folder / "tokenizer.model", source)
                    : ReadVocabAndMerges(folder, source);
}

}  // namespace spillway
