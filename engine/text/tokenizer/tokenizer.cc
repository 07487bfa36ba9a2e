#include "engine/text/tokenizer/tokenizer.h"

#include <nlohmann/json.hpp>

#include "base/json_fields.h"
#include "engine/text/text_file.h"
#include "engine/text/tokenizer/detokenizer.h"
#include "engine/text/tokenizer/pipeline/added_tokens.h"
#include "engine/text/tokenizer/pipeline/normalizer.h"
#include "engine/text/tokenizer/pipeline/post_processor.h"
#include "engine/text/tokenizer/pipeline/pre_tokenizer.h"
#include "engine/text/tokenizer/pipeline/token_decoder.h"
#include "engine/text/tokenizer/tokenizer_config.h"
#include "engine/text/tokenizer/tokenizer_source.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

absl::Status CheckEncodingLength(const Encoding& encoding) {
  if (!encoding.too_long()) return absl::OkStatus();
  return absl::OutOfRangeError(fmt::format("the text has more than {} tokens", encoding.max_ids));
}

absl::Status MalformedTokenizer(std::string_view cause) {
  return InvalidArgument("the tokenizer or its config is malformed ({}); download them again",
                         cause);
}

}  // namespace

struct Tokenizer::Parts {
  absl::Status Read(TokenizerSource& source);
  absl::Status IndexAddedTokens(std::vector<AddedToken> tokens,
                                std::vector<std::string>& spellings);
  void ApplyAddBosAndEos(const JsonFields& config);

  // `traced` holds the text, or is null if its origin does not matter.
  [[nodiscard]] absl::StatusOr<std::vector<int32_t>> Encode(std::string_view text,
                                                            const TracedText* traced,
                                                            bool add_special_tokens,
                                                            Encoding encoding) const;
  // Encodes a segment that lies between the added tokens that are matched before normalization.
  absl::Status EncodeSegment(PreTokenizer::Word segment, const TracedText* traced,
                             Encoding& encoding) const;

  [[nodiscard]] std::optional<int32_t> Find(std::string_view token) const;
  [[nodiscard]] std::optional<int32_t> FindRole(const std::string& role) const;

  // These are the stages of the pipeline, in the order in which a text passes through them.
  AddedTokenMatcher raw_tokens;
  Normalizer normalizer;
  AddedTokenMatcher normalized_tokens;
  PreTokenizer pre_tokenizer;
  std::unique_ptr<const Vocabulary> model;
  PostProcessor post_processor;
  TokenDecoder decoder;

  std::map<std::string, int32_t, std::less<>> added_ids;
  std::vector<bool> is_special;  // by id
  AddedTokenMatcher special_spellings;
  SpecialTokens special_tokens;
  bool chats_start_with_bos = false;
};

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::Build(
    const std::function<absl::Status(TokenizerSource&)>& read) {
  auto parts = std::make_unique<Parts>();
  TokenizerSource source;
  absl::Status status;
  try {
    status = read(source);
    if (status.ok()) status = parts->Read(source);
  } catch (const nlohmann::json::exception& error) {
    // nlohmann's message starts with a tag such as [json.exception.type_error.302].
    const std::string_view tagged = error.what();
    status = MalformedTokenizer(tagged.substr(tagged.find(' ') + 1));
  }
  // A field of the wrong type reads as absent, so it may be the cause of any other error.
  if (const auto& fault = source.fault) {
    return MalformedTokenizer(
        fmt::format("{} must be {}", AsciiExcerpt(fault->path()), fault->wanted));
  }
  SPILLWAY_RETURN_IF_ERROR(status);
  return std::unique_ptr<Tokenizer>(new Tokenizer(std::move(parts)));
}

absl::Status Tokenizer::Parts::Read(TokenizerSource& source) {
  const JsonFields file = source.Fields(source.components);
  const JsonFields config = source.Fields(source.config);
  model = std::move(source.vocabulary);
  SPILLWAY_ASSIGN_OR_RETURN(normalizer, Normalizer::FromJson(file));
  SPILLWAY_ASSIGN_OR_RETURN(pre_tokenizer, PreTokenizer::FromJson(file));
  SPILLWAY_ASSIGN_OR_RETURN(post_processor, PostProcessor::FromJson(file));
  if (!source.added_tokens) {
    SPILLWAY_ASSIGN_OR_RETURN(source.added_tokens, ReadAddedTokens(file, config, *model));
  }
  std::vector<std::string> spellings = model->Spellings();
  SPILLWAY_RETURN_IF_ERROR(IndexAddedTokens(*std::move(source.added_tokens), spellings));
  special_tokens = ReadSpecialTokens(source.config, spellings);
  if (source.config_sets_bos_and_eos) ApplyAddBosAndEos(config);
  SPILLWAY_ASSIGN_OR_RETURN(decoder, TokenDecoder::FromJson(file, std::move(spellings)));
  for (auto& [id, bytes] : source.exact_bytes) decoder.SetBytes(id, std::move(bytes));
  chats_start_with_bos = source.chats_start_with_bos;
  return absl::OkStatus();
}

absl::Status Tokenizer::Parts::IndexAddedTokens(std::vector<AddedToken> tokens,
                                                std::vector<std::string>& spellings) {
  std::vector<AddedToken> raw;
  std::vector<AddedToken> normalized;
  std::vector<AddedToken> special;
  for (AddedToken& token : tokens) {
    if (token.id >= std::ssize(spellings)) spellings.resize(token.id + 1);
    is_special.resize(spellings.size());
    spellings[token.id] = token.content;
    is_special[token.id] = token.special;
    added_ids[token.content] = token.id;
    if (token.special) special.push_back({.content = token.content, .id = token.id});
    if (token.normalized) {
      SPILLWAY_ASSIGN_OR_RETURN(const TracedText content,
                                normalizer.Apply({token.content, Origin::kTemplate}));
      token.content = content.str();
      // The token decodes to the text that it matched, which may begin with SentencePiece's space.
      if (!token.special) spellings[token.id] = token.content;
    }
    (token.normalized ? normalized : raw).push_back(std::move(token));
  }
  raw_tokens = AddedTokenMatcher(std::move(raw));
  normalized_tokens = AddedTokenMatcher(std::move(normalized));
  special_spellings = AddedTokenMatcher(std::move(special));
  return absl::OkStatus();
}

void Tokenizer::Parts::ApplyAddBosAndEos(const JsonFields& config) {
  const auto apply = [&](const char* key, const char* role, std::vector<int32_t>& side) {
    const std::optional<int32_t> id = FindRole(role);
    if (id && config.IsBool(key)) side.assign(config.Bool(key) == true ? 1 : 0, *id);
  };
  apply("add_bos_token", "bos_token", post_processor.before);
  apply("add_eos_token", "eos_token", post_processor.after);
}

absl::StatusOr<std::vector<int32_t>> Tokenizer::Parts::Encode(std::string_view text,
                                                              const TracedText* traced,
                                                              bool add_special_tokens,
                                                              Encoding encoding) const {
  constexpr size_t kMaxBytes = size_t{64} << 20;
  if (text.size() > kMaxBytes) {
    return InvalidArgument("the text is longer than {} MiB; send a shorter one", kMaxBytes >> 20);
  }
  if (!IsValidUtf8(text)) return InvalidArgument("the text is not valid UTF-8; re-encode it");
  std::vector<int32_t>& ids = encoding.ids;
  if (add_special_tokens) ids = post_processor.before;
  const auto encode_segment = [&](std::string_view segment) {
    return EncodeSegment({segment, segment.data() == text.data()}, traced, encoding);
  };
  SPILLWAY_RETURN_IF_ERROR(raw_tokens.Encode(text, traced, encoding, encode_segment));
  if (add_special_tokens) {
    ids.insert(ids.end(), post_processor.after.begin(), post_processor.after.end());
  }
  SPILLWAY_RETURN_IF_ERROR(CheckEncodingLength(encoding));
  return std::move(ids);
}

absl::Status Tokenizer::Parts::EncodeSegment(PreTokenizer::Word segment, const TracedText* traced,
                                             Encoding& encoding) const {
  std::string_view text = segment.text;
  TracedText normalized;
  if (!normalizer.empty()) {
    TracedText raw =
        traced != nullptr ? traced->Copy(text) : TracedText(std::string(text), Origin::kTemplate);
    SPILLWAY_ASSIGN_OR_RETURN(normalized, normalizer.Apply(std::move(raw)));
    text = normalized.str();
    traced = &normalized;
  }
  const auto encode_word = [&](PreTokenizer::Word word) -> absl::Status {
    SPILLWAY_RETURN_IF_ERROR(model->Encode(word.text, encoding));
    return CheckEncodingLength(encoding);
  };
  return normalized_tokens.Encode(text, traced, encoding, [&](std::string_view plain) {
    const bool starts_input = segment.starts_input && plain.data() == text.data();
    return pre_tokenizer.Split({plain, starts_input}, encode_word);
  });
}

std::optional<int32_t> Tokenizer::Parts::Find(std::string_view token) const {
  const auto added = added_ids.find(token);
  return added == added_ids.end() ? model->Find(token) : added->second;
}

std::optional<int32_t> Tokenizer::Parts::FindRole(const std::string& role) const {
  const auto token = special_tokens.find(role);
  return token == special_tokens.end() ? std::nullopt : Find(token->second);
}

Tokenizer::Tokenizer(std::unique_ptr<const Parts> parts) : parts_(std::move(parts)) {}

Tokenizer::~Tokenizer() = default;

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::Load(const std::filesystem::path& folder) {
  return Build([&](TokenizerSource& source) { return ReadTokenizerSource(folder, source); });
}

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::Parse(std::string_view tokenizer_json,
                                                            std::string_view config_json) {
  return Build([&](TokenizerSource& source) -> absl::Status {
    SPILLWAY_ASSIGN_OR_RETURN(source.config,
                              ParseJsonSettings(config_json, "tokenizer_config.json"));
    return ParseTokenizerJson(tokenizer_json, source);
  });
}

absl::StatusOr<std::vector<int32_t>> Tokenizer::Encode(std::string_view text,
                                                       bool add_special_tokens,
                                                       size_t max_ids) const {
  return parts_->Encode(text, nullptr, add_special_tokens, {.max_ids = max_ids});
}

absl::StatusOr<std::vector<int32_t>> Tokenizer::EncodeChat(const TracedText& text,
                                                           std::span<const int32_t> framing_tokens,
                                                           std::optional<bool> add_special_tokens,
                                                           size_t max_ids) const {
  Encoding encoding = {.max_ids = max_ids, .reserved = parts_->is_special};
  encoding.reserved.resize(vocab_size());
  for (const int32_t id : framing_tokens) encoding.reserved.at(id) = true;
  if (!add_special_tokens && parts_->chats_start_with_bos) {
    const auto bos = parts_->special_tokens.find("bos_token");
    const bool written =
        bos != parts_->special_tokens.end() && text.str().starts_with(bos->second) &&
        text.OriginOf(std::string_view(text.str()).substr(0, bos->second.size())) ==
            Origin::kTemplate;
    if (!written) encoding.ids = parts_->post_processor.before;
  }
  return parts_->Encode(text.str(), &text, add_special_tokens.value_or(false), std::move(encoding));
}

std::string Tokenizer::Decode(std::span<const int32_t> ids, bool skip_special_tokens) const {
  Detokenizer stream(*this, {}, skip_special_tokens);
  std::string text;
  for (const int32_t id : ids) text += stream.Push(id);
  text += stream.Flush();
  return text;
}

std::string_view Tokenizer::TokenBytes(int32_t id) const { return parts_->decoder.Bytes(id); }

std::string Tokenizer::TokenText(int32_t id) const {
  std::string text;
  AppendLossyUtf8(TokenBytes(id), text);
  return text;
}

bool Tokenizer::IsSpecial(int32_t id) const {
  return id >= 0 && id < std::ssize(parts_->is_special) && parts_->is_special[id];
}

std::vector<int32_t> Tokenizer::SpecialTokensIn(std::string_view text) const {
  Encoding found;
  const auto skip = [](std::string_view /*other*/) { return absl::OkStatus(); };
  parts_->special_spellings.Encode(text, nullptr, found, skip).IgnoreError();
  return std::move(found.ids);
}

std::optional<int32_t> Tokenizer::FindToken(std::string_view token) const {
  return parts_->Find(token);
}

const std::map<std::string, int32_t, std::less<>>& Tokenizer::added_tokens() const {
  return parts_->added_ids;
}

int Tokenizer::vocab_size() const { return parts_->decoder.size(); }

const SpecialTokens& Tokenizer::special_tokens() const { return parts_->special_tokens; }

std::optional<int32_t> Tokenizer::bos_id() const { return parts_->FindRole("bos_token"); }

std::optional<int32_t> Tokenizer::eos_id() const { return parts_->FindRole("eos_token"); }

bool Tokenizer::strips_leading_space() const { return parts_->decoder.strips_leading_space(); }

}  // namespace spillway
