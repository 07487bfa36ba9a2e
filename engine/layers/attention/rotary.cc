#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/message_text.h"
#include "engine/layers/attention/attention_config.h"

namespace spillway {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kMinSetting = 1e-6;
constexpr double kMaxSetting = 1e15;

struct RotarySettings {
  ConfigFile scaling;
  double theta = 0;
  int channels = 0;  // how many of a head's channels are rotated
  double positions = 0;
  double original_positions = 0;  // before the context was extended

  [[nodiscard]] std::optional<double> Optional(std::string_view key) const {
    return scaling.Number(key, kMinSetting, kMaxSetting);
  }
  [[nodiscard]] double Required(std::string_view key) const {
    if (!scaling.Has(key)) scaling.Reject(key, "is missing; this kind of scaling needs it");
    return Optional(key).value_or(1);
  }
  // For the keys where transformers takes 0 as unset.
  [[nodiscard]] std::optional<double> NonZero(std::string_view key) const {
    return scaling.Number(key) == 0.0 ? std::nullopt : Optional(key);
  }
  // The number of positions over which a pair of channels rotates by one radian, before scaling.
  [[nodiscard]] float Period(int pair) const {
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(channels);
    return std::pow(static_cast<float>(theta), exponent);
  }
};

ScaledRotary Unscaled(const RotarySettings& settings) {
  ScaledRotary rotary{.context = settings.positions};
  for (int pair = 0; 2 * pair < settings.channels; ++pair) {
    rotary.spec.frequencies.push_back(1 / settings.Period(pair));
  }
  return rotary;
}

ScaledRotary ScaleLinearly(const RotarySettings& settings) {
  const double factor = settings.Required("factor");
  ScaledRotary rotary = Unscaled(settings);
  for (float& frequency : rotary.spec.frequencies) frequency /= static_cast<float>(factor);
  rotary.context = std::max(settings.positions, settings.original_positions * factor);
  return rotary;
}

ScaledRotary ScaleAsLlama3(const RotarySettings& settings) {
  const auto factor = static_cast<float>(settings.Required("factor"));
  const double low = settings.Required("low_freq_factor");
  const double high = settings.Required("high_freq_factor");
  ScaledRotary rotary = Unscaled(settings);
  for (float& frequency : rotary.spec.frequencies) {
    const float wavelength = static_cast<float>(kTurn) / frequency;
    if (wavelength > settings.original_positions / low) {
      frequency /= factor;
    } else if (wavelength >= settings.original_positions / high && high > low) {
      const float turns = static_cast<float>(settings.original_positions) / wavelength;
      const float kept = (turns - static_cast<float>(low)) / static_cast<float>(high - low);
      frequency = (1 - kept) * frequency / factor + kept * frequency;
    }
  }
  return rotary;
}

double YarnAttentionFactor(const RotarySettings& settings, double factor) {
  if (const std::optional<double> stated = settings.Optional("attention_factor")) return *stated;
  const auto magnitude = [&](double weight) {
    return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
  };
  const std::optional<double> above = settings.NonZero("mscale");
  const std::optional<double> below = settings.NonZero("mscale_all_dim");
  return above && below ? magnitude(*above) / magnitude(*below) : magnitude(1);
}

// Fast pairs keep their frequency, slow ones are slowed by the factor, and a ramp joins the two.
ScaledRotary ScaleAsYarn(const RotarySettings& settings) {
  const double factor =
      settings.Optional("factor").value_or(settings.positions / settings.original_positions);
  const auto pair_with_turns = [&](double turns) {
    return settings.channels * std::log(settings.original_positions / (turns * kTurn)) /
           (2 * std::log(settings.theta));
  };
  double first = pair_with_turns(settings.NonZero("beta_fast").value_or(32));
  double last = pair_with_turns(settings.NonZero("beta_slow").value_or(1));
  if (settings.scaling.Bool("truncate").value_or(true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, settings.channels - 1.0);
  const auto length = static_cast<float>(first == last ? 0.001 : last - first);

  ScaledRotary rotary{
      .spec = {.scale = static_cast<float>(YarnAttentionFactor(settings, factor))},
      .context = std::max(settings.positions, settings.original_positions * factor)};
  for (int pair = 0; 2 * pair < settings.channels; ++pair) {
    const float ramp = (static_cast<float>(pair) - static_cast<float>(first)) / length;
    const float kept = 1 - std::clamp(ramp, 0.0F, 1.0F);
    const float period = settings.Period(pair);
    const float slowed = 1 / (static_cast<float>(factor) * period);
    rotary.spec.frequencies.push_back(slowed * (1 - kept) + 1 / period * kept);
  }
  return rotary;
}

struct RotaryKind {
  std::string_view name;
  ScaledRotary (*compute)(const RotarySettings&);
};

constexpr std::array kRotaryKinds = {
    RotaryKind{"default", Unscaled},
    RotaryKind{"linear", ScaleLinearly},
    // Dynamic scaling starts only past max_position_embeddings, where it changes with every token
    // and so outdates the cached keys. The context ends there.
    RotaryKind{"dynamic", Unscaled},
    RotaryKind{"yarn", ScaleAsYarn},
    RotaryKind{"llama3", ScaleAsLlama3},
};

RotarySettings ReadRotarySettings(const ConfigFile& config, int head_dim, int positions,
                                  double default_theta, std::optional<double> default_share) {
  const ConfigFile older = config.Section("rope_scaling");
  const ConfigFile newer = config.Section("rope_parameters");
  const ConfigFile& scaling = older.Keys().empty() ? newer : older;
  const auto first_stated = [&](std::string_view key, double min, double max) {
    const ConfigFile& source = scaling.Has(key) ? scaling : newer.Has(key) ? newer : config;
    return source.Number(key, min, max);
  };
  const double share =
      first_stated("partial_rotary_factor", 0, 1).value_or(default_share.value_or(1));
  if (!default_share && share != 1) {
    config.Reject("partial_rotary_factor", "must be 1 in this family");
  }
  if (scaling.Has("full_attention") || scaling.Has("sliding_attention")) {
    config.Reject("rope_parameters", "differs by layer type; this family takes one set");
  }
  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  const ConfigFile& original = config.Has(kOriginal) ? config : scaling;
  return {.scaling = scaling,
          .theta = first_stated("rope_theta", 2, kMaxSetting).value_or(default_theta),
          .channels = static_cast<int>(head_dim * share),
          .positions = static_cast<double>(positions),
          .original_positions = original.Number(kOriginal, 1, kMaxSetting).value_or(positions)};
}

}  // namespace

ScaledRotary ReadRotary(const ConfigFile& config, int head_dim, int positions, double default_theta,
                        std::optional<double> default_share) {
  const RotarySettings settings =
      ReadRotarySettings(config, head_dim, positions, default_theta, default_share);
  const char* key = settings.scaling.Has("rope_type") ? "rope_type" : "type";
  const std::string name = settings.scaling.LowerCase(key).value_or("default");
  std::string known;
  for (const RotaryKind& kind : kRotaryKinds) {
    if (kind.name == name) return kind.compute(settings);
    known += fmt::format("{}{}", known.empty() ? "" : ", ", kind.name);
  }
  settings.scaling.Reject(key, fmt::format("\"{}\" is not supported; use a model with one of {}",
                                           Excerpt(name), known));
  return Unscaled(settings);
}

}  // namespace spillway
