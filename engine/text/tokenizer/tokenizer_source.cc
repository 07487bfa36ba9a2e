#include "engine/text/tokenizer/tokenizer_source.h"

#include "base/file.h"
#include "engine/checkpoint/missing_metadata.h"
#include "engine/text/text_file.h"
#include "engine/text/tokenizer/bpe/bpe_model.h"
#include "engine/text/tokenizer/bpe/merges_file.h"
#include "engine/text/tokenizer/bpe/qwen_patterns.h"
#include "engine/text/tokenizer/sentencepiece/piece_source.h"
#include "engine/text/tokenizer/tokenizer_config.h"

namespace spillway {

absl::StatusOr<TokenizerSource> ParseTokenizerJson(std::string_view text, nlohmann::json config) {
  TokenizerSource source;
  SPILLWAY_ASSIGN_OR_RETURN(source.components, ParseJsonSettings(text, "tokenizer.json"));
  SPILLWAY_ASSIGN_OR_RETURN(source.vocabulary, BpeModel::FromJson(source.components.at("model")));
  // Checkpoints of the LlamaTokenizer class were trained with what the switches say, and some
  // carry a post-processor that disagrees.
  source.obeys_switches = TextOf(config, "tokenizer_class").starts_with("Llama");
  source.config = std::move(config);
  return source;
}

absl::StatusOr<TokenizerSource> ReadTokenizerSource(const std::filesystem::path& folder) {
  SPILLWAY_ASSIGN_OR_RETURN(nlohmann::json config, ReadTokenizerConfig(folder));
  if (EntryExists(folder / "tokenizer.json")) {
    SPILLWAY_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(folder / "tokenizer.json"));
    SPILLWAY_ASSIGN_OR_RETURN(TokenizerSource source, ParseTokenizerJson(text, std::move(config)));
    UseQwen35PatternIfDue(folder, source.config, source.components);
    return source;
  }
  const bool has_pieces = EntryExists(folder / "tokenizer.model");
  if (!has_pieces && !EntryExists(folder / "vocab.json")) {
    return MissingMetadata(folder, "tokenizer.json, tokenizer.model or vocab.json");
  }
  SPILLWAY_RETURN_IF_ERROR(DeclareListedTokens(folder, config));
  return has_pieces ? ReadPieceSource(folder / "tokenizer.model", std::move(config))
                    : ReadMergesSource(folder, std::move(config));
}

}  // namespace spillway
