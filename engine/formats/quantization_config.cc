#include "engine/formats/quantization_config.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <limits>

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

std::string DescribeIfUnknown(const Setting& setting, Spellings known) {
  return DescribeIfUnknown(setting.source, setting.key, known);
}

// Some configs name the producer or a kernel. This maps such a name to the method whose tensors it
// uses.
std::string MethodNamed(std::string name) {
  std::ranges::replace(name, '_', '-');
  const auto is_one_of = [&](Spellings names) { return std::ranges::count(names, name) > 0; };
  if (is_one_of({"auto-gptq", "gptq-marlin", "gptq-bitblas"})) return "gptq";
  if (is_one_of({"auto-awq", "awq-marlin"})) return "awq";
  if (is_one_of({"intel/auto-round", "autoround"})) return "auto-round";
  if (is_one_of({"fbgemm-fp8", "mxfp8"})) return "fp8";
  if (is_one_of({"modelopt-fp4", "modelopt-fp8", "modelopt-mixed"})) return "modelopt";
  return name;
}

// This is only for GPTQ and AWQ, since other methods give these keys other meanings.
std::string FindUnsupportedSetting(const SettingSources& sources, const std::string& method) {
  if (!method.empty() && method != "gptq" && method != "awq") {
    return DescribeIfUnknown(FindSetting(sources, {"quant_method"}), {});
  }
  if (FindSetting(sources, {"is_marlin_format"}).IsOn()) return "is_marlin_format";
  if (FindSetting(sources, {"rotation"}).source.Has("rotation")) return "a rotation";
  const Setting format = FindSetting(sources, {"checkpoint_format", "format"});
  std::string layout;
  if (method == "awq") {
    // The last three are kernels that repack GEMM as they load it.
    for (const Setting& setting : {format, FindSetting(sources, {"version"})}) {
      if (!layout.empty()) break;
      layout =
          DescribeIfUnknown(setting, {"gemm", "gemv", "quick", "exllama", "exllamav2", "ipex"});
    }
  } else {
    layout = DescribeIfUnknown(format, {"gptq", "gptq_v2"});
  }
  if (!layout.empty()) return layout;
  return DescribeIfUnknown(FindSetting(sources, {"pack_dtype"}), {"int32", "torch.int32"});
}

using Version = std::array<int, 3>;

// Reads an entry of meta.quantizer like "gptqmodel:2.2.0".
std::optional<Version> GptqModelVersion(const SettingSources& sources) {
  constexpr std::string_view kProducer = "gptqmodel:";
  const ConfigFile meta = FindSetting(sources, {"meta"}).source.Section("meta");
  for (std::string entry : meta.Strings("quantizer")) {
    for (char& letter : entry) letter = static_cast<char>(std::tolower(letter & 0xFF));
    if (!entry.starts_with(kProducer)) continue;
    Version version{};
    const char* next = entry.data() + kProducer.size();
    for (int& part : version) {
      next = std::from_chars(next, entry.data() + entry.size(), part).ptr;
      if (*next == '.') ++next;
    }
    return version;
  }
  return std::nullopt;
}

void ReadZeroRule(const SettingSources& sources, QuantizationConfig& config) {
  if (FindSetting(sources, {"checkpoint_format", "format"}).Name() == "gptq_v2") {
    config.zeros = GptqZeros::kPlain;
  } else if (const std::optional<Version> version = GptqModelVersion(sources)) {
    config.zeros = GptqZeros::kWordMinusOnes;
    config.fieldwise_3bit_zeros = *version >= Version{7, 0, 0};
    config.zeros_follow_global_bits = config.varies_by_layer && *version < Version{7, 3, 2};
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

void ReadGptqOrAwqSettings(const SettingSources& sources, QuantizationConfig& config) {
  config.unsupported_layout = FindUnsupportedSetting(sources, config.method);
  if (!config.unsupported_layout.empty()) return;
  config.bits = FindSetting(sources, {"bits", "w_bit", "wbits"}).Int(1);
  config.group_size = FindSetting(sources, {"group_size", "q_group_size", "groupsize"}).Int(-1);
  config.scattered_groups =
      FindSetting(sources, {"desc_act"}).IsOn() && !FindSetting(sources, {"static_groups"}).IsOn();
  config.varies_by_layer =
      !FindSetting(sources, {"dynamic"}).source.Section("dynamic").Keys().empty();
  config.symmetric = IsSymmetricThroughout(sources);
  config.zeros_are_stated = config.claims_quantization() ||
                            !FindSetting(sources, {"checkpoint_format", "format"}).Name().empty();
  ReadZeroRule(sources, config);
}

}  // namespace

std::string QuantizationConfig::DecodingRules() const {
  // The usual block adds nothing, so that the files of offloaded experts keep their names.
  const std::string block = scale_block == QuantizationConfig().scale_block
                                ? ""
                                : fmt::format(" {}x{}", scale_block[0], scale_block[1]);
  return fmt::format("{} {} {} {} {} {} {} {}{}", method, bits.value_or(0), group_size.value_or(0),
                     scattered_groups, symmetric, static_cast<int>(zeros), fieldwise_3bit_zeros,
                     zeros_follow_global_bits, block);
}

absl::StatusOr<QuantizationConfig> ReadQuantizationConfig(const std::filesystem::path& folder,
                                                          const ConfigFile& model_config) {
  SPILLWAY_ASSIGN_OR_RETURN(const ConfigFile first,
                            ConfigFile::ReadIfPresent(folder / "quantize_config.json"));
  SPILLWAY_ASSIGN_OR_RETURN(const ConfigFile second,
                            ConfigFile::ReadIfPresent(folder / "quant_config.json"));
  SPILLWAY_ASSIGN_OR_RETURN(const ConfigFile modelopt,
                            ConfigFile::ReadIfPresent(folder / "hf_quant_config.json"));
  constexpr std::string_view kSection = "quantization_config";
  const ConfigFile holder = model_config.Has(kSection) ? model_config : model_config.TextSection();
  SettingSources sources = {first, second, holder.Section(kSection)};
  if (!holder.Has(kSection)) {
    SPILLWAY_ASSIGN_OR_RETURN(sources.back(),
                              ConfigFile::ReadIfPresent(folder / "quantization_config.json"));
  }

  QuantizationConfig config;
  const Setting method = FindSetting(sources, {"quant_method"});
  config.method = MethodNamed(method.Name());
  if (config.method.empty() && FindSetting(sources, {"w_bit"}).Int(1)) config.method = "awq";
  if (config.method.empty() && (modelopt.Has("quantization") || sources.back().Has("quant_algo"))) {
    config.method = "modelopt";
  }
  if (config.method == "hqq") {
    ReadHqqSettings(method.source, config);
  } else if (config.method == "compressed-tensors") {
    ReadCompressedTensorsSettings(method.source, config);
  } else if (config.method == "auto-round") {
    ReadAutoRoundSettings(method.source, config);
  } else if (config.method == "fp8") {
    ReadFp8Settings(method.source, config);
  } else if (config.method == "modelopt") {
    ReadModelOptSettings(sources.back(), config);
    ReadModelOptSettings(modelopt.Section("quantization"), config);
  } else if (config.method == "bitsandbytes") {
    config.varies_by_layer = true;  // each layer describes itself
  } else if (config.method.empty() && model_config.Has("quantization") &&
             !model_config.IsString("quantization")) {
    config.unsupported_layout = "MLX";
  } else {
    ReadGptqOrAwqSettings(sources, config);
  }
  for (const ConfigFile& source : sources) SPILLWAY_RETURN_IF_ERROR(source.status());
  SPILLWAY_RETURN_IF_ERROR(modelopt.status());
  return config;
}

absl::Status UnsupportedLayout(std::string_view subject, std::string_view layout) {
  return InvalidArgument(
      "{} is in an unsupported layout, {}; use a GGUF, GPTQ, FP8 or dense copy of the model",
      subject, layout);
}

}  // namespace spillway
