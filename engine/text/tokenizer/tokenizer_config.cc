#include "engine/text/tokenizer/tokenizer_config.h"

#include <nlohmann/json.hpp>
#include <optional>
#include <unordered_set>

#include "engine/text/text_file.h"
#include "engine/text/tokenizer/pipeline/components.h"

namespace spillway {
namespace {

// A config gives a token as its text, or as an object with "content".
std::optional<std::string> TextOfToken(const nlohmann::json& token) {
  return token.is_string() ? token.get<std::string>() : JsonFields(token).String("content");
}

// add_bos_token also ends in "_token", but has no text.
SpecialTokens TokensByRole(const nlohmann::json& config) {
  SpecialTokens tokens;
  for (const auto& [role, token] : config.get_ref<const nlohmann::json::object_t&>()) {
    if (const auto text = TextOfToken(token); text && role.ends_with("_token"))
      tokens[role] = *text;
  }
  return tokens;
}

constexpr const char* kAdditionalTokens = "additional_special_tokens";

std::vector<std::string> SpecialTexts(const nlohmann::json& config) {
  std::vector<std::string> texts;
  for (const auto& [role, text] : TokensByRole(config)) texts.push_back(text);
  for (const char* list : {kAdditionalTokens, "extra_special_tokens"}) {
    for (const nlohmann::json& token : JsonFields(config).Value(list)) {
      if (const auto text = TextOfToken(token)) texts.push_back(*text);
    }
  }
  return texts;
}

absl::StatusOr<AddedToken> ReadAddedToken(const JsonFields& entry, const nlohmann::json& id) {
  AddedToken token;
  SPILLWAY_ASSIGN_OR_RETURN(token.id, ReadTokenId(id));
  token.content = entry.String("content").value_or("");
  token.special = entry.Bool("special").value_or(false);
  token.normalized = entry.Bool("normalized").value_or(!token.special);
  token.single_word = entry.Bool("single_word").value_or(false);
  token.lstrip = entry.Bool("lstrip").value_or(false);
  token.rstrip = entry.Bool("rstrip").value_or(false);
  return token;
}

}  // namespace

absl::StatusOr<nlohmann::json> ReadTokenizerConfig(const std::filesystem::path& folder) {
  absl::StatusOr<nlohmann::json> config = ReadJsonSettings(folder / "tokenizer_config.json");
  if (!config.ok()) return config;
  auto map = ReadJsonSettings(folder / "special_tokens_map.json");
  if (!map.ok()) return map.status();
  // A config with added_tokens_decoder is complete. For an older one, the map takes precedence.
  const bool map_wins = !config->contains("added_tokens_decoder");
  for (const auto& [role, text] : TokensByRole(*map)) {
    if (map_wins || !config->contains(role)) (*config)[role] = text;
  }
  if (map->contains(kAdditionalTokens) && JsonFields(*config).Value(kAdditionalTokens).empty()) {
    (*config)[kAdditionalTokens] = std::move((*map)[kAdditionalTokens]);
  }
  if (!TokensByRole(*config).empty()) return config;
  if (const auto model_config = ReadJsonSettings(folder / "config.json"); model_config.ok()) {
    for (const char* key : {"bos_token_id", "eos_token_id"}) {
      auto id = ReadTokenId(JsonFields(*model_config).Value(key));
      if (!id.ok()) id = ReadTokenId(JsonFields(*model_config).Section("text_config").Value(key));
      if (id.ok()) (*config)[key] = static_cast<uint64_t>(*id);
    }
  }
  return config;
}

void DeclareAddedToken(int32_t id, std::string_view text, bool special, nlohmann::json& config) {
  nlohmann::json& entry = config["added_tokens_decoder"][std::to_string(id)];
  if (!entry.is_null()) return;
  entry["content"] = text;
  entry["special"] = special;
}

absl::Status DeclareListedTokens(const std::filesystem::path& folder, nlohmann::json& config) {
  if (config.contains("added_tokens_decoder")) return absl::OkStatus();
  SPILLWAY_ASSIGN_OR_RETURN(const auto listed, ReadJsonSettings(folder / "added_tokens.json"));
  const std::vector<std::string> texts = SpecialTexts(config);
  const std::unordered_set<std::string> special(texts.begin(), texts.end());
  for (const auto& [text, number] : listed.get_ref<const nlohmann::json::object_t&>()) {
    SPILLWAY_ASSIGN_OR_RETURN(const int32_t id, ReadTokenId(number));
    DeclareAddedToken(id, text, special.contains(text), config);
  }
  return absl::OkStatus();
}

// The first conversions of Llama have an empty text for each role, so that counts as absent. Null
// means that the model has no such token.
void DefaultSpecialToken(const char* role, std::string_view text, nlohmann::json& config) {
  if (!config.contains(role) || JsonFields(config).String(role) == "") config[role] = text;
}

SpecialTokens ReadSpecialTokens(const nlohmann::json& config,
                                const std::vector<std::string>& spellings) {
  SpecialTokens tokens = TokensByRole(config);
  for (const std::string role : {"bos_token", "eos_token"}) {
    const auto id = ReadTokenId(JsonFields(config).Value(role + "_id"));
    if (id.ok() && *id < std::ssize(spellings)) tokens.emplace(role, spellings[*id]);
  }
  return tokens;
}

absl::StatusOr<std::vector<AddedToken>> ReadAddedTokens(const JsonFields& file,
                                                        const JsonFields& config,
                                                        const Vocabulary& model) {
  std::vector<AddedToken> tokens;
  std::unordered_set<std::string> contents;
  std::unordered_set<int32_t> ids;
  const auto add = [&](AddedToken token) {
    if (contents.contains(token.content) || !ids.insert(token.id).second) return;
    contents.insert(token.content);
    tokens.push_back(std::move(token));
  };
  // Some writers cannot tell an empty list from an empty object.
  const bool lists_tokens = !file.Value("added_tokens").empty();
  for (const JsonFields& entry :
       lists_tokens ? file.Objects("added_tokens") : std::vector<JsonFields>()) {
    SPILLWAY_ASSIGN_OR_RETURN(AddedToken token, ReadAddedToken(entry, entry.Value("id")));
    add(std::move(token));
  }
  const nlohmann::json& decoder = config.Value("added_tokens_decoder");
  const JsonFields declared =
      decoder.empty() ? JsonFields(decoder) : config.Section("added_tokens_decoder");
  for (const std::string& id : declared.Keys()) {
    SPILLWAY_ASSIGN_OR_RETURN(AddedToken token,
                              ReadAddedToken(declared.Section(id), nlohmann::json::parse(id)));
    add(std::move(token));
  }
  for (const std::string& text : SpecialTexts(config.json())) {
    if (const auto id = model.Find(text)) add({.content = text, .id = *id, .special = true});
  }
  return tokens;
}

}  // namespace spillway
