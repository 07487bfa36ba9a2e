#include "engine/text/bpe/tokenizer_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "engine/text/bpe/components.h"
#include "engine/text/text_file.h"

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
  const auto map = ReadJsonSettings(folder / "special_tokens_map.json");
  if (!map.ok()) return map.status();
  // Configs with added_tokens_decoder are complete; before them the map had the last word.
  const bool map_wins = !config->contains("added_tokens_decoder");
  for (const auto& [role, text] : TokensByRole(*map)) {
    if (map_wins || !config->contains(role)) (*config)[role] = text;
  }
  if (!TokensByRole(*config).empty()) return config;
  if (const auto model_config = ReadJsonSettings(folder / "config.json"); model_config.ok()) {
    for (const char* key : {"bos_token_id", "eos_token_id"}) {
      if (const auto id = ReadTokenId(SettingOf(*model_config, key)); id.ok()) {
        (*config)[key] = static_cast<uint64_t>(*id);
      }
    }
  }
  return config;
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
                                                        const BpeModel& model) {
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
  for (const auto& [role, text] : TokensByRole(config)) {
    if (const auto id = model.Find(text)) add({.content = text, .id = *id, .special = true});
  }
  return tokens;
}

}  // namespace spillway
