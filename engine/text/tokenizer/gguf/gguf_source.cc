#include "engine/text/tokenizer/gguf/gguf_source.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "engine/checkpoint/missing_metadata.h"
#include "engine/text/tokenizer/bpe/bpe_model.h"
#include "engine/text/tokenizer/gguf/split_patterns.h"
#include "engine/text/tokenizer/gguf/stop_tokens.h"
#include "engine/text/tokenizer/gguf/token_type.h"
#include "engine/text/tokenizer/sentencepiece/piece_model.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

using GgufStrings = std::vector<std::string>;

// The largest real vocabularies are a quarter of this.
constexpr size_t kMaxGgufTokens = size_t{1} << 20;

absl::Status DamagedGgufVocabulary(std::string_view fault) {
  return InvalidArgument("the GGUF file's tokenizer is damaged ({}); download it again", fault);
}

absl::Status UnsupportedGgufTokenizer(std::string_view what, std::string_view name) {
  return InvalidArgument("the GGUF file has the unsupported {} '{}'; use another model", what,
                         AsciiExcerpt(name));
}

absl::Status NeedsBaseTokenizer(const char* message) {
  absl::Status status = absl::NotFoundError(message);
  status.SetPayload(kNeedsBasePayload, absl::Cord("1"));
  return status;
}

class GgufSourceReader {
 public:
  GgufSourceReader(const GgufHeader& header, TokenizerSource& source)
      : header_(&header), source_(&source) {}

  absl::Status Read() {
    const absl::Status status = ReadAll();
    // A key of the wrong type reads as absent, so it may be the cause of any other error.
    return mistyped_.empty() ? status : DamagedGgufVocabulary(mistyped_ + " has the wrong type");
  }

 private:
  template <typename T>
  const T* Find(std::string_view name) {
    const std::string key = fmt::format("tokenizer.ggml.{}", name);
    const T* value = header_->Find<T>(key);
    if (value == nullptr && header_->Has(key) && mistyped_.empty()) mistyped_ = key;
    return value;
  }
  template <typename T>
  T Get(std::string_view name, const T& absent) {
    const T* value = Find<T>(name);
    return value != nullptr ? *value : absent;
  }
  [[nodiscard]] bool IsToken(int64_t id) const { return id >= 0 && id < std::ssize(*tokens_); }

  absl::Status ReadAll();
  absl::Status ReadTokens();
  absl::Status ReadRoles(bool is_sentencepiece);
  void ListAddedTokens(bool byte_level);
  absl::Status ReadMerges(BpeModel::Options options);
  absl::Status ReadByteLevel();
  absl::Status ReadSentencePiece();
  void MarkSpaces(bool adds_prefix);

  const GgufHeader* header_;
  TokenizerSource* source_;
  std::string mistyped_;
  const GgufStrings* tokens_ = nullptr;
  std::vector<GgufTokenType> types_;
  int64_t unknown_id_ = -1;
  bool adds_bos_ = true;  // unless the file says
};

absl::Status GgufSourceReader::ReadAll() {
  const auto model = Get<std::string>("model", "none");
  if (model == "none" || model == "no_vocab") {
    return NeedsBaseTokenizer(
        "the GGUF file has no tokenizer; name its original model with --base");
  }
  if (model != "gpt2" && model != "llama" && model != "gemma4") {
    return UnsupportedGgufTokenizer("tokenizer", model);
  }
  for (const char* name : {"normalizer.lowercase", "normalizer.strip_accents"}) {
    if (Get(name, false)) return UnsupportedGgufTokenizer("tokenizer setting", name);
  }
  source_->config = nlohmann::json::object();
  nlohmann::json& normalizer = source_->components["normalizer"];
  normalizer = {{"type", "Sequence"}, {"normalizers", nlohmann::json::array()}};
  if (Get("normalizer.nfc", false)) normalizer["normalizers"].push_back({{"type", "NFC"}});
  SPILLWAY_RETURN_IF_ERROR(ReadTokens());
  SPILLWAY_RETURN_IF_ERROR(ReadRoles(model == "llama"));
  if (model == "gpt2") {
    SPILLWAY_RETURN_IF_ERROR(ReadByteLevel());
  } else if (model == "llama") {
    SPILLWAY_RETURN_IF_ERROR(ReadSentencePiece());
  } else {
    MarkSpaces(false);
    SPILLWAY_RETURN_IF_ERROR(ReadMerges({.byte_fallback = true}));
  }
  ListAddedTokens(model == "gpt2");
  // Gemma 4 needs BOS, although its first conversions deny it.
  source_->config["add_bos_token"] = Get("add_bos_token", adds_bos_) || model == "gemma4";
  source_->config["add_eos_token"] = Get("add_eos_token", false);
  source_->chats_start_with_bos = true;
  return absl::OkStatus();
}

absl::Status GgufSourceReader::ReadTokens() {
  tokens_ = Find<GgufStrings>("tokens");
  if (tokens_ == nullptr || tokens_->empty()) return DamagedGgufVocabulary("it has no tokens");
  if (tokens_->size() > kMaxGgufTokens) {
    return DamagedGgufVocabulary(fmt::format("it has over {} tokens", kMaxGgufTokens));
  }
  const auto bad = std::ranges::find_if_not(*tokens_, IsValidUtf8);
  if (bad != tokens_->end()) {
    return DamagedGgufVocabulary(fmt::format("token {} is not UTF-8", bad - tokens_->begin()));
  }
  types_.assign(tokens_->size(), GgufTokenType::kNormal);
  const auto* types = Find<std::vector<int64_t>>("token_type");
  if (types == nullptr) return absl::OkStatus();
  if (types->size() < types_.size()) {
    return DamagedGgufVocabulary(
        fmt::format("{} tokens but {} types", types_.size(), types->size()));
  }
  for (size_t id = 0; id < types_.size(); ++id) types_[id] = GgufTokenType{(*types)[id]};
  return absl::OkStatus();
}

absl::Status GgufSourceReader::ReadRoles(bool is_sentencepiece) {
  // A token that opens or ends a turn must be a control token, or a client's text could spell it.
  // Only one that is plain text, such as a line break, keeps its type.
  const auto make_control = [&](int64_t id) {
    const std::string& text = (*tokens_)[id];
    const bool marker = text.size() > 2 && (text.front() == '<' || text.front() == '[');
    if (marker) types_[id] = GgufTokenType::kControl;
  };
  for (const auto& [role, usual] : {std::pair("bos", 1), {"eos", 2}, {"eot", -1}, {"eom", -1}}) {
    const auto* given = Find<int64_t>(fmt::format("{}_token_id", role));
    if (given != nullptr && !IsToken(*given)) {
      return DamagedGgufVocabulary(
          fmt::format("{}_token_id is {}, but it has {} tokens", role, *given, tokens_->size()));
    }
    const int64_t id = given != nullptr ? *given : (is_sentencepiece ? usual : -1);
    if (!IsToken(id)) continue;
    source_->config[fmt::format("{}_token", role)] = (*tokens_)[id];
    make_control(id);
  }
  for (const int32_t id : GgufStopTokens(*header_)) make_control(id);
  // Real files write -1 for these when they have none.
  unknown_id_ = Get<int64_t>("unknown_token_id", is_sentencepiece ? 0 : -1);
  if (IsToken(unknown_id_)) source_->config["unk_token"] = (*tokens_)[unknown_id_];
  const auto padding = Get<int64_t>("padding_token_id", -1);
  if (IsToken(padding)) source_->config["pad_token"] = (*tokens_)[padding];
  return absl::OkStatus();
}

void GgufSourceReader::ListAddedTokens(bool byte_level) {
  using enum GgufTokenType;
  // Phi-3's markers consume the white space after them, which only the model's name shows.
  const auto* name = header_->Find<std::string>("general.name");
  const std::string lowered = name != nullptr ? absl::AsciiStrToLower(*name) : "";
  const bool strips = absl::StrContains(lowered, "phi-3") || absl::StrContains(lowered, "phi3");
  std::vector<AddedToken>& added = source_->added_tokens.emplace();
  for (int32_t id = 0; id < std::ssize(types_); ++id) {
    const std::string& text = (*tokens_)[id];
    const GgufTokenType type = types_[id];
    if (type == kUnused) source_->exact_bytes.emplace_back(id, "");
    if (text.empty() || (type != kControl && type != kUnknown && type != kUserDefined)) continue;
    added.push_back(
        {.content = text,
         .id = id,
         .special = type != kUserDefined,
         .rstrip = strips && text != "<unk>" && text != "<s>" && text != "<|endoftext|>"});
    if (byte_level) source_->exact_bytes.emplace_back(id, text);
  }
}

absl::Status GgufSourceReader::ReadMerges(BpeModel::Options options) {
  const auto scheme = Get<std::string>("metaspace.prepend_scheme", "never");
  if (scheme != "never") return UnsupportedGgufTokenizer("prepend_scheme", scheme);
  const auto* merges = Find<GgufStrings>("merges");
  if (merges == nullptr) return DamagedGgufVocabulary("it has no merges");
  auto model = BpeModel::FromLists(*tokens_, *merges, options);
  if (!model.ok()) return DamagedGgufVocabulary(MessageOf(model.status()));
  source_->vocabulary = *std::move(model);
  return absl::OkStatus();
}

absl::Status GgufSourceReader::ReadByteLevel() {
  const auto name = Get<std::string>("pre", "");
  // Files from before May 2024 have no name. llama.cpp then splits text in a way that fits none of
  // the models of that time, and warns that their answers suffer.
  if (name.empty()) {
    return NeedsBaseTokenizer(
        "the GGUF file is too old to name its pre-tokenizer; download a newer conversion, or name "
        "its original model with --base");
  }
  const std::optional<SplitPattern> pattern = FindSplitPattern(name);
  if (!pattern) return UnsupportedGgufTokenizer("pre-tokenizer", name);
  nlohmann::json steps;
  for (const std::string& regex : pattern->regexes) {
    steps.push_back({{"type", "Split"}, {"pattern", {{"Regex", regex}}}});
  }
  steps.push_back({{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}});
  source_->components["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", steps}};
  source_->components["decoder"]["type"] = "ByteLevel";
  adds_bos_ = pattern->adds_bos;
  return ReadMerges({.ignores_merges = pattern->ignores_merges});
}

absl::Status GgufSourceReader::ReadSentencePiece() {
  std::vector<double> scores(tokens_->size());
  if (const auto* whole = header_->Find<std::vector<int64_t>>("tokenizer.ggml.scores")) {
    scores.assign(whole->begin(), whole->end());
  } else if (const auto* real = Find<std::vector<double>>("scores")) {
    scores = *real;
  }
  if (scores.size() < tokens_->size()) {
    return DamagedGgufVocabulary(
        fmt::format("{} tokens but {} scores", tokens_->size(), scores.size()));
  }
  // llama.cpp merges by score, whichever algorithm the model was trained with.
  PieceFile file = {.is_bpe = true, .normalizer = {.removes_extra_spaces = false}};
  file.pieces.reserve(tokens_->size());
  for (int32_t id = 0; id < std::ssize(*tokens_); ++id) {
    if (std::isnan(scores[id])) return DamagedGgufVocabulary(fmt::format("score {} is NaN", id));
    using enum GgufTokenType;
    const bool merges = types_[id] != kControl && types_[id] != kUnknown && types_[id] != kByte;
    const auto kind = merges ? PieceFile::Kind::kNormal : PieceFile::Kind::kControl;
    file.pieces.push_back({.text = (*tokens_)[id],
                           .score = static_cast<float>(std::clamp(scores[id], -1e38, 1e38)),
                           .kind = id == unknown_id_ ? PieceFile::Kind::kUnknown : kind});
  }
  auto model = std::make_unique<PieceModel>(std::move(file));
  for (int32_t id = 0; id < std::ssize(*tokens_); ++id) {
    const std::string& text = (*tokens_)[id];
    if (text.empty() || model->Find(text) == id) continue;
    return DamagedGgufVocabulary(fmt::format("token {} repeats an earlier one", id));
  }
  source_->vocabulary = std::move(model);
  MarkSpaces(Get("add_space_prefix", true));
  return absl::OkStatus();
}

// The prefix goes before each text between added tokens, even one that starts with a space.
void GgufSourceReader::MarkSpaces(bool adds_prefix) {
  nlohmann::json& components = source_->components;
  if (adds_prefix) {
    components["normalizer"]["normalizers"].push_back({{"type", "Prepend"}, {"prepend", " "}});
  }
  components["pre_tokenizer"] = {
      {"type", "Metaspace"}, {"prepend_scheme", "never"}, {"split", false}};
  nlohmann::json& decoder = components["decoder"];
  decoder["type"] = "Sequence";
  decoder["decoders"][0] = {{"type", "Metaspace"},
                            {"prepend_scheme", adds_prefix ? "always" : "never"}};
  decoder["decoders"][1]["type"] = "ByteFallback";
}

}  // namespace

absl::Status ReadGgufSource(const GgufHeader& header, TokenizerSource& source) {
  return GgufSourceReader(header, source).Read();
}

}  // namespace spillway
