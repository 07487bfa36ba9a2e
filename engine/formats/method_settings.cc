#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "base/message_text.h"
#include "engine/formats/quantization_config.h"

namespace spillway {
namespace {

constexpr int kLargestGroup = std::numeric_limits<int>::max();

std::string FirstNonEmpty(std::initializer_list<std::string> reasons) {
  for (const std::string& reason : reasons) {
    if (!reason.empty()) return reason;
  }
  return "";
}

std::string KeyIfNotEmpty(const ConfigFile& source, std::string_view key) {
  return source.Section(key).Keys().empty() ? "" : std::string(key);
}

std::string UnknownCompressedFormat(const ConfigFile& source) {
  return DescribeIfUnknown(source, "format",
                           {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized",
                            "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized",
                            "mixed-precision", "dense"});
}

// `format` is the checkpoint's, which a scheme may override.
std::string UnsupportedSchemeSetting(const ConfigFile& scheme, const std::string& format) {
  const ConfigFile weights = scheme.Section("weights");
  if (scheme.LowerCase("format").value_or(format) == "pack-quantized") {
    return FirstNonEmpty({DescribeIfUnknown(weights, "type", {"int"}),
                          DescribeIfUnknown(weights, "strategy", {"group", "channel", "tensor"})});
  }
  return FirstNonEmpty(
      {UnknownCompressedFormat(scheme), DescribeIfUnknown(weights, "type", {"int", "float"}),
       DescribeIfUnknown(weights, "strategy",
                         {"group", "channel", "tensor", "tensor_group", "block"})});
}

void ReadScaleBlock(const ConfigFile& source, std::string_view key, QuantizationConfig& config) {
  if (!source.Has(key)) return;
  const std::vector<int> sizes = source.Ints(key);
  if (sizes.size() != 2 || std::ranges::min(sizes) < 1) {
    return source.Reject(key, "must be two positive sizes");
  }
  config.scale_block = {sizes[0], sizes[1]};
}

// The others scale a layer's inputs, add to its outputs, or pack their integers across rows.
std::string UnknownModelOptAlgorithm(const ConfigFile& source) {
  return DescribeIfUnknown(
      source, "quant_algo",
      {"nvfp4", "w4a16_nvfp4", "w4a8_nvfp4_fp8", "mxfp4", "w4a16_mxfp4", "w4a8_mxfp4_fp8", "fp8",
       "fp8_per_channel_per_token", "fp8_pb_wo", "mxfp8", "w8a16", "mixed_precision"});
}

// Settings for rounding activations or the KV cache change no weight, and are passed over.
std::string UnsupportedCompressedSetting(const ConfigFile& settings) {
  std::string setting =
      FirstNonEmpty({UnknownCompressedFormat(settings), KeyIfNotEmpty(settings, "transform_config"),
                     KeyIfNotEmpty(settings, "moe_sparsity_config"),
                     DescribeIfUnknown(settings.Section("sparsity_config"), "format", {"dense"})});
  const std::string format = settings.LowerCase("format").value_or("");
  const ConfigFile schemes = settings.Section("config_groups");
  for (const std::string& name : schemes.Keys()) {
    if (setting.empty()) setting = UnsupportedSchemeSetting(schemes.Section(name), format);
  }
  return setting;
}

// Other kinds of act-order leave no trace in the tensors.
bool ScattersGroups(const ConfigFile& weights) {
  if (!weights.IsString("actorder")) return weights.Bool("actorder").value_or(false);
  const std::optional<std::string> kind = weights.LowerCase("actorder");
  return kind == "group" || kind == "dynamic";
}

std::string UnsupportedAutoRoundSetting(const ConfigFile& settings) {
  return FirstNonEmpty({DescribeIfUnknown(settings, "data_type", {"int", "int_sym", "int_asym"}),
                        DescribeIfUnknown(settings, "packing_format",
                                          {"auto_round", "auto_round:auto_gptq", "auto_round:gptq",
                                           "auto_round:gptqmodel", "auto_round:auto_awq"}),
                        KeyIfNotEmpty(settings, "rotation_config"),
                        KeyIfNotEmpty(settings, "spinquant_config")});
}

}  // namespace

std::string DescribeIfUnknown(const ConfigFile& source, std::string_view key,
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

// AutoRound only chooses the codes, and stores them as GPTQ or AWQ does.
void ReadAutoRoundSettings(const ConfigFile& settings, QuantizationConfig& config) {
  if (const std::string setting = UnsupportedAutoRoundSetting(settings); !setting.empty()) {
    config.unsupported_layout = "auto-round with " + setting;
    return;
  }
  // Older releases name a kernel instead of a packing format, so the tensors have to decide.
  const std::string packing = settings.LowerCase("packing_format").value_or("");
  const bool as_awq = packing.ends_with("awq");
  config.method = as_awq ? "awq" : (packing.empty() ? "" : "gptq");
  config.zeros_are_stated = !as_awq && !packing.empty();
  if (packing == "auto_round" || packing.ends_with("gptqmodel")) config.zeros = GptqZeros::kPlain;
  config.packs_any_width = true;
  config.bits = settings.Int("bits", 1, 16);
  config.group_size = settings.Int("group_size", -1, kLargestGroup);
  config.varies_by_layer = !settings.Section("extra_config").Keys().empty();
  config.symmetric = settings.Bool("sym").value_or(false) && !config.varies_by_layer;
}

void ReadFp8Settings(const ConfigFile& settings, QuantizationConfig& config) {
  const std::string setting = DescribeIfUnknown(settings, "fmt", {"e4m3"});
  if (!setting.empty()) config.unsupported_layout = "fp8 with " + setting;
  ReadScaleBlock(settings, "weight_block_size", config);
}

void ReadModelOptSettings(const ConfigFile& settings, QuantizationConfig& config) {
  std::string setting = UnknownModelOptAlgorithm(settings);
  const ConfigFile layers = settings.Section("quantized_layers");
  for (const std::string& name : layers.Keys()) {
    if (setting.empty()) setting = UnknownModelOptAlgorithm(layers.Section(name));
  }
  if (!setting.empty()) config.unsupported_layout = "modelopt with " + setting;
}

void ReadCompressedTensorsSettings(const ConfigFile& settings, QuantizationConfig& config) {
  if (const std::string setting = UnsupportedCompressedSetting(settings); !setting.empty()) {
    config.unsupported_layout = "compressed-tensors with " + setting;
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
    ReadScaleBlock(weights, "block_structure", config);
  }
}

}  // namespace spillway
