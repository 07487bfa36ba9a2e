#include "engine/models/generation_defaults.h"

#include <algorithm>
#include <limits>

namespace spillway {

absl::StatusOr<GenerationDefaults> ReadGenerationDefaults(const ConfigFile& own,
                                                          const ConfigFile& model_config,
                                                          int vocab_size,
                                                          std::vector<std::string>& warnings) {
  const ConfigFile text = model_config.TextSection();
  const auto source = [&](std::string_view key) -> const ConfigFile& {
    return own.Has(key) ? own : (model_config.Has(key) ? model_config : text);
  };
  const auto in_range = [&](std::string_view key, double value, double min, double max) {
    if (value >= min && value <= max) return true;
    warnings.push_back(
        fmt::format("ignoring the model's {} of {}, which is out of range", key, value));
    return false;
  };
  const auto number = [&](std::string_view key, double min, double max) -> std::optional<float> {
    const std::optional<double> value = source(key).Number(key);
    if (!value || !in_range(key, *value, min, max)) return std::nullopt;
    return static_cast<float>(*value);
  };
  using IntLimits = std::numeric_limits<int>;
  const auto count = [&](std::string_view key, int min) {
    const std::optional<int> value = source(key).Int(key, IntLimits::min(), IntLimits::max());
    return value && in_range(key, *value, min, IntLimits::max()) ? value : std::nullopt;
  };
  constexpr double kAboveZero = 1e-6;
  constexpr double kMaxFactor = 100;

  GenerationDefaults defaults{
      .do_sample = source("do_sample").Bool("do_sample"),
      .temperature = number("temperature", 0, kMaxFactor),
      .top_p = number("top_p", kAboveZero, 1),
      .top_k = source("top_k").Int("top_k", IntLimits::min(), IntLimits::max()),
      .min_p = number("min_p", 0, 1),
      .repetition_penalty = number("repetition_penalty", kAboveZero, kMaxFactor),
      .presence_penalty = number("presence_penalty", -2, 2),
      .frequency_penalty = number("frequency_penalty", -2, 2),
      .min_new_tokens = count("min_new_tokens", 0),
      .max_new_tokens = count("max_new_tokens", 1)};
  if (defaults.top_k) defaults.top_k = std::max(*defaults.top_k, 0);  // -1 also means unlimited
  std::vector<int32_t>& ends = defaults.eos_token_ids;
  for (const int id : source("eos_token_id").Ints("eos_token_id")) {
    if (std::ranges::find(ends, id) != ends.end()) continue;
    if (in_range("eos_token_id", id, 0, vocab_size - 1)) ends.push_back(id);
  }
  for (const int id : source("suppress_tokens").Ints("suppress_tokens")) {
    if (in_range("suppress_tokens", id, 0, vocab_size - 1)) defaults.suppress_tokens.push_back(id);
  }
  defaults.stop_strings = source("stop_strings").Strings("stop_strings");
  std::erase(defaults.stop_strings, "");
  SPILLWAY_RETURN_IF_ERROR(own.status());
  SPILLWAY_RETURN_IF_ERROR(model_config.status());
  return defaults;
}

}  // namespace spillway
