#include "engine/text/tokenizer/tokenizer_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "engine/text/text_file.h"
#include "engine/text/tokenizer/pipeline/components.h"

namespace spillway {
namespace {

// A role's value is the token's text, or an object with "content". add_bos_token is neither.
SpecialTokens TokensByRole(const nlohmann::json& config) {
  SpecialTokens tokens;
  for (const auto& [role, token] : config.get_ref<const nlohmann::json::object_t&>()) {
    const nlohmann::json& text = token.is_object() ? SettingOf(token, "content") : token;
    if (role.ends_with("_token") && text.is_string()) tokens[role] = text.get<std::string>();
  }
  return tokens;
}

constexpr const char* kRoleless = "additional_special_tokens";

std::vector<std::string> SpecialTexts(const nlohmann::json& config) {
  std::vector<std::string> texts;
  for (const auto& [role, text] : TokensByRole(config)) texts.push_back(text);
  for (const char* list : {kRoleless, "extra_special_tokens"}) {
    for (const nlohmann::json& token : SettingOf(config, list)) {
      const nlohmann::json& text = token.is_object() ? SettingOf(token, "content") : token;
      if (text.is_string()) texts.push_back(text.get<std::string>());
    }
  }
  return texts;
}

absl::StatusOr<AddedToken> ReadAddedToken(const nlohmann::json& entry, const nlohmann::json& id) {
  AddedToken token;
  SPILLWAY_ASSIGN_OR_RETURN(token.id, ReadTokenId(id));
  token.content = TextOf(entry, "content");
  token.special = FlagOf(entry, "special", false);
  token.normalized = FlagOf(entry, "normalized", !token.special);
  token.single_word = FlagOf(entry, "single_word", false);
  token.lstrip = FlagOf(entry, "lstrip", false);
  token.rstrip = FlagOf(entry, "rstrip", false);
  return token;
}

}  // namespace

absl::StatusOr<nlohmann::json> ReadTokenizerConfig(const std::filesystem::path& folder) {
  absl::StatusOr<nlohmann::json> config = ReadJsonSettings(folder / "tokenizer_config.json");
  if (!config.ok()) return config;
  auto map = ReadJsonSettings(folder / "special_tokens_map.json");
  if (!map.ok()) return map.status();
  // Configs with added_tokens_decoder are complete; before them the map had the last word.
  const bool map_wins = !config->contains("added_tokens_decoder");
  for (const auto& [role, text] : TokensByRole(*map)) {
    if (map_wins || !config->contains(role)) (*config)[role] = text;
  }
  if (map->contains(kRoleless) && SettingOf(*config, kRoleless).empty()) {
    (*config)[kRoleless] = std::move((*map)[kRoleless]);
  }
  if (!TokensByRole(*config).empty()) return config;
  if (const auto model_config = ReadJsonSettings(folder / "config.json"); model_config.ok()) {
    for (const char* key : {"bos_token_id", "eos_token_id"}) {
      auto id = ReadTokenId(SettingOf(*model_config, key));
      if (!id.ok()) id = ReadTokenId(SettingOf(SettingOf(*model_config, "text_config"), key));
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

// The first conversions of Llama have an empty text for each role. Null means that there is none.
void DefaultSpecialToken(const char* role, std::string_view text, nlohmann::json& config) {
  const nlohmann::json& token = SettingOf(config, role);
  const bool blank = token.is_string() && token.get_ref<const std::string&>().empty();
  if (blank || !config.contains(role)) config[role] = text;
}

SpecialTokens ReadSpecialTokens(const nlohmann::json& config,
                                const std::vector<std::string>& spellings) {
  SpecialTokens tokens = TokensByRole(config);
  for (const std::string role : {"bos_token", "eos_token"}) {
    const auto id = ReadTokenId(SettingOf(config, (role + "_id").c_str()));
    if (id.ok() && *id < std::ssize(spellings)) tokens.emplace(role, spellings[*id]);
  }
  return tokens;
}

absl::StatusOr<std::vector<AddedToken>> ReadAddedTokens(const nlohmann::json& listed,
                                                        const nlohmann::json& config,
                                                        const Vocabulary& model) {
  std::vector<AddedToken> tokens;
  std::unordered_set<std::string> contents;
  std::unordered_set<int32_t> ids;
  const auto add = [&](AddedToken token) {
    if (contents.contains(token.content) || !ids.insert(token.id).second) return;
    contents.insert(token.content);
    tokens.push_back(std::move(token));
  };
  for (const nlohmann::json& entry : listed) {
    SPILLWAY_ASSIGN_OR_RETURN(AddedToken token, ReadAddedToken(entry, entry.at("id")));
    add(std::move(token));
  }
  for (const auto& entry : SettingOf(config, "added_tokens_decoder").items()) {
    const auto id = nlohmann::json::parse(std::string_view(entry.key()));
    SPILLWAY_ASSIGN_OR_RETURN(AddedToken token, ReadAddedToken(entry.value(), id));
    add(std::move(token));
  }
  for (const std::string& text : SpecialTexts(config)) {
    if (const auto id = model.Find(text)) add({.content = text, .id = *id, .special = true});
  }
  return tokens;
}

}  // namespace spillway
