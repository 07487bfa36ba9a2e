#include "engine/formats/method_settings.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/checkpoint/examples.h"

namespace spillway {
namespace {

constexpr int kLargestGroup = std::numeric_limits<int>::max();

std::string FirstStated(std::initializer_list<std::string> reasons) {
  for (const std::string& reason : reasons) {
    if (!reason.empty()) return reason;
  }
  return "";
}

std::string IfFilled(const ConfigFile& source, std::string_view key) {
  return source.Section(key).Keys().empty() ? "" : std::string(key);
}

std::string ForeignSettingOfScheme(const ConfigFile& scheme) {
  const ConfigFile weights = scheme.Section("weights");
  return FirstStated({UnlessOneOf(scheme, "format", {"pack-quantized"}),
                      IfFilled(scheme, "input_activations"), IfFilled(scheme, "output_activations"),
                      UnlessOneOf(weights, "type", {"int"}),
                      UnlessOneOf(weights, "strategy", {"group", "channel"})});
}

std::string ForeignCompressedSetting(const ConfigFile& settings) {
  std::string setting =
      FirstStated({UnlessOneOf(settings, "format", {"pack-quantized", "mixed-precision"}),
                   IfFilled(settings, "kv_cache_scheme"), IfFilled(settings, "transform_config"),
                   UnlessOneOf(settings.Section("sparsity_config"), "format", {"dense"})});
  const ConfigFile schemes = settings.Section("config_groups");
  for (const std::string& name : schemes.Keys()) {
    if (setting.empty()) setting = ForeignSettingOfScheme(schemes.Section(name));
  }
  return setting;
}

// Other kinds of act-order leave no trace in the tensors.
bool ScattersGroups(const ConfigFile& weights) {
  if (weights.IsString("actorder")) return weights.LowerCase("actorder") == "group";
  return weights.Bool("actorder").value_or(false);
}

}  // namespace

std::string UnlessOneOf(const ConfigFile& source, std::string_view key,
                        std::initializer_list<std::string_view> known) {
  const std::string value = source.LowerCase(key).value_or("");
  if (value.empty() || std::ranges::find(known, value) != known.end()) return "";
  return fmt::format("{} \"{}\"", key, Excerpt(value));
}

// Without weight_quant_params, quant_config maps names of layers to settings.
void ReadHqqSettings(const ConfigFile& settings, QuantizationConfig& config) {
  const ConfigFile weights = settings.Section("quant_config").Section("weight_quant_params");
  const std::optional<double> bits = weights.Number("nbits", 1, 8);
  if (bits) config.bits = static_cast<int>(std::ceil(*bits));
  config.group_size = weights.Int("group_size", -1, kLargestGroup);
  config.varies_by_layer = !bits;
}

void ReadCompressedTensorsSettings(const ConfigFile& settings, QuantizationConfig& config) {
  if (const std::string setting = ForeignCompressedSetting(settings); !setting.empty()) {
    config.foreign_layout = "compressed-tensors with " + setting;
    return;
  }
  const ConfigFile schemes = settings.Section("config_groups");
  const std::vector<std::string> names = schemes.Keys();
  config.varies_by_layer = names.size() > 1;
  config.asymmetric = config.scattered_groups = !names.empty();
  for (const std::string& name : names) {
    const ConfigFile weights = schemes.Section(name).Section("weights");
    config.bits = weights.Int("num_bits", 1, 8);
    config.group_size = weights.Int("group_size", -1, kLargestGroup);
    config.asymmetric &= !weights.Bool("symmetric").value_or(true);
    config.scattered_groups &= ScattersGroups(weights);
  }
}

}  // namespace spillway
