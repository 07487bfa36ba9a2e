#include "engine/formats/quantization_config.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <initializer_list>
#include <limits>

#include "engine/checkpoint/examples.h"

namespace spillway {
namespace {

using SettingSources = std::array<ConfigFile, 3>;
using Spellings = std::initializer_list<std::string_view>;

struct Setting {
  const ConfigFile& source;
  std::string_view key;

  [[nodiscard]] std::string Name() const { return source.LowerCase(key).value_or(""); }
  [[nodiscard]] bool IsOn() const { return source.Bool(key).value_or(false); }
  [[nodiscard]] std::optional<int> Int(int least) const {
    return source.Int(key, least, std::numeric_limits<int>::max());
  }
};

Setting FindSetting(const SettingSources& sources, Spellings keys) {
  for (const ConfigFile& source : sources) {
    for (const std::string_view key : keys) {
      if (source.Has(key)) return {source, key};
    }
  }
  return {sources.front(), *keys.begin()};
}

// Describes the setting if its value is stated and is none of `known`.
std::string Unless(const Setting& setting, Spellings known) {
  const std::string value = setting.Name();
  if (value.empty() || std::ranges::find(known, value) != known.end()) return "";
  return fmt::format("{} \"{}\"", setting.key, Excerpt(value));
}

std::string FindForeignLayout(const SettingSources& sources, const std::string& method) {
  // Other methods give the keys below other meanings.
  std::string layout = Unless(FindSetting(sources, {"quant_method"}), {"gptq", "awq"});
  if (!layout.empty()) return layout;
  if (FindSetting(sources, {"is_marlin_format"}).IsOn()) return "is_marlin_format";
  if (const Setting rotation = FindSetting(sources, {"rotation"});
      rotation.source.Has("rotation")) {
    return "a rotation";
  }
  const Setting format = FindSetting(sources, {"checkpoint_format", "format"});
  layout = method == "awq" ? Unless(format, {"gemm"}) : Unless(format, {"gptq", "gptq_v2"});
  if (layout.empty() && method == "awq")
    layout = Unless(FindSetting(sources, {"version"}), {"gemm"});
  return layout.empty() ? Unless(FindSetting(sources, {"pack_dtype"}), {"int32"}) : layout;
}

// The major version in an entry of meta.quantizer like "gptqmodel:2.2.0".
std::optional<int> GptqModelVersion(const SettingSources& sources) {
  constexpr std::string_view kProducer = "gptqmodel:";
  const ConfigFile meta = FindSetting(sources, {"meta"}).source.Section("meta");
  for (const std::string& entry : meta.Strings("quantizer")) {
    if (!entry.starts_with(kProducer)) continue;
    int major = 0;
    std::from_chars(entry.data() + kProducer.size(), entry.data() + entry.size(), major);
    return major;
  }
  return std::nullopt;
}

void ReadZeroRule(const SettingSources& sources, QuantizationConfig& config) {
  if (FindSetting(sources, {"checkpoint_format", "format"}).Name() == "gptq_v2") {
    config.zeros = GptqZeros::kPlain;
  } else if (const std::optional<int> version = GptqModelVersion(sources)) {
    config.zeros = GptqZeros::kWordMinusOnes;
    config.fieldwise_3bit_zeros = *version >= 7;
  }
}

bool IsSymmetricThroughout(const SettingSources& sources) {
  const ConfigFile overrides = FindSetting(sources, {"dynamic"}).source.Section("dynamic");
  return FindSetting(sources, {"sym"}).IsOn() &&
         std::ranges::all_of(overrides.Keys(), [&](const std::string& pattern) {
           return pattern.starts_with("-:") ||
                  overrides.Section(pattern).Bool("sym").value_or(true);
         });
}

}  // namespace

std::string QuantizationConfig::DecodingRules() const {
  return fmt::format("{} {} {} {} {} {} {}", method, bits.value_or(0), group_size.value_or(0),
                     scattered_groups, symmetric, static_cast<int>(zeros), fieldwise_3bit_zeros);
}

absl::StatusOr<QuantizationConfig> ReadQuantizationConfig(const std::filesystem::path& folder,
                                                          const ConfigFile& model_config) {
  SPILLWAY_ASSIGN_OR_RETURN(const ConfigFile first,
                            ConfigFile::ReadIfPresent(folder / "quantize_config.json"));
  SPILLWAY_ASSIGN_OR_RETURN(const ConfigFile second,
                            ConfigFile::ReadIfPresent(folder / "quant_config.json"));
  const SettingSources sources = {first, second, model_config.Section("quantization_config")};

  QuantizationConfig config;
  config.method = FindSetting(sources, {"quant_method"}).Name();
  if (config.method.empty() && FindSetting(sources, {"w_bit"}).Int(1)) config.method = "awq";
  config.foreign_layout = FindForeignLayout(sources, config.method);
  if (config.foreign_layout.empty()) {
    config.bits = FindSetting(sources, {"bits", "w_bit", "wbits"}).Int(1);
    config.group_size = FindSetting(sources, {"group_size", "q_group_size", "groupsize"}).Int(-1);
    config.scattered_groups = FindSetting(sources, {"desc_act"}).IsOn() &&
                              !FindSetting(sources, {"static_groups"}).IsOn();
    config.varies_by_layer =
        !FindSetting(sources, {"dynamic"}).source.Section("dynamic").Keys().empty();
    config.symmetric = IsSymmetricThroughout(sources);
    ReadZeroRule(sources, config);
  }
  for (const ConfigFile& source : sources) SPILLWAY_RETURN_IF_ERROR(source.status());
  return config;
}

}  // namespace spillway
