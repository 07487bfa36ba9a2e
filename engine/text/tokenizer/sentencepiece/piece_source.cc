#include "engine/text/tokenizer/sentencepiece/piece_source.h"

#include "engine/text/text_file.h"
#include "engine/text/tokenizer/sentencepiece/piece_model.h"
#include "engine/text/tokenizer/tokenizer_config.h"

namespace spillway {
namespace {

constexpr std::string_view kPieceComponents = R"({
  "pre_tokenizer": {"type": "Metaspace", "split": false},
  "decoder": {"type": "Sequence", "decoders": [{"type": "Metaspace"}, {"type": "ByteFallback"}]}})";

nlohmann::json PieceComponents(const PieceFile& file, const nlohmann::json& config) {
  // The legacy rule puts a space after each added token as well as at the start.
  const char* scheme = FlagOf(config, "legacy", false) ? "always" : "first";
  if (!FlagOf(config, "add_prefix_space", file.adds_prefix)) scheme = "never";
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

}  // namespace

absl::StatusOr<TokenizerSource> ReadPieceSource(const std::filesystem::path& path,
                                                nlohmann::json config) {
  SPILLWAY_ASSIGN_OR_RETURN(const std::string contents, ReadTextFile(path));
  absl::StatusOr<PieceFile> file = PieceFile::Read(contents);
  if (!file.ok()) return InvalidArgument("{} {}", path.string(), MessageOf(file.status()));
  TokenizerSource source;
  source.components = PieceComponents(*file, config);
  DeclareReservedPieces(*file, config);
  DefaultSpecialToken("bos_token", "<s>", config);
  DefaultSpecialToken("eos_token", "</s>", config);
  DefaultSpecialToken("unk_token", "<unk>", config);
  config["add_bos_token"] = FlagOf(config, "add_bos_token", true);
  source.vocabulary = std::make_unique<PieceModel>(*std::move(file));
  source.config = std::move(config);
  return source;
}

}  // namespace spillway
