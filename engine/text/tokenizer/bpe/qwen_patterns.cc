#include "engine/text/tokenizer/bpe/qwen_patterns.h"

#include <nlohmann/json.hpp>

#include "engine/text/text_file.h"

namespace spillway {
namespace {

constexpr std::string_view kQwen35Regex =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

bool HasQwen35Tokenizer(const std::filesystem::path& folder, const nlohmann::json& config) {
  if (TextOf(config, "tokenizer_class").starts_with("Qwen3_5")) return true;
  const auto model = ReadJsonSettings(folder / "config.json");
  return model.ok() && TextOf(*model, "model_type").starts_with("qwen3_5");
}

}  // namespace

void UseQwen35PatternIfDue(const std::filesystem::path& folder, const nlohmann::json& config,
                           nlohmann::json& components) {
  if (!SettingOf(SettingOf(components, "pre_tokenizer"), "pretokenizers").is_array()) return;
  for (nlohmann::json& step : components["pre_tokenizer"]["pretokenizers"]) {
    if (TextOf(SettingOf(step, "pattern"), "Regex") == kQwen2Regex &&
        HasQwen35Tokenizer(folder, config)) {
      step["pattern"]["Regex"] = kQwen35Regex;
    }
  }
}

}  // namespace spillway
