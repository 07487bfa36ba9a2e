#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "engine/checkpoint/io/watched_file.h"
#include "engine/checkpoint/lenient_json.h"
#include "engine/checkpoint/weights_names.h"
#include "engine/quantize/output/companion_files.h"
#include "engine/quantize/output/output_file.h"
#include "engine/quantize/output/packing.h"

namespace spillway {
namespace {

using ConfigJson = nlohmann::ordered_json;

constexpr const char* kHeadModule = "lm_head";

ConfigJson GptqSettingsJson(const OutputFormat& format, WrittenModules modules) {
  const auto head = std::ranges::find(modules, kHeadModule, &WrittenModule::name);
  const bool packed_head = head != modules.end() && head->precision;
  if (head != modules.end() && !packed_head) modules.erase(head);  // it has a key of its own

  ConfigJson settings;
  settings["quant_method"] = "gptq";
  settings["checkpoint_format"] = format.layout == OutputLayout::kGptq ? "gptq" : "gptq_v2";
  settings["bits"] = format.layers.bits;
  settings["group_size"] = format.layers.group_size;
  settings["desc_act"] = format.act_order;
  settings["sym"] = format.symmetric;
  settings["lm_head"] = packed_head;
  settings["pack_dtype"] = "int32";
  // transformers refuses a value outside this range, even when it only loads the model.
  if (format.method == Method::kGptq && format.damping > 0 && format.damping < 1) {
    settings["damp_percent"] = format.damping;
  }
  // transformers goes by this list, GPTQModel by `dynamic`, and vLLM by both.
  if (const std::vector<std::string> names = NamesOfPackedModules(modules); !names.empty()) {
    settings["modules_in_block_to_quantize"].push_back(names);
  }
  for (const auto& [pattern, precision] : PatternsOfUnusualModules(modules, format.layers)) {
    ConfigJson& rule = settings["dynamic"][(precision ? "+:" : "-:") + pattern];
    rule = ConfigJson::object();
    if (!precision) continue;
    rule["bits"] = precision->bits;
    rule["group_size"] = precision->group_size;
  }
  settings["meta"]["quantizer"].push_back("spillway:" SPILLWAY_VERSION);
  settings["meta"]["method"] = NameOf(format.method);
  return settings;
}

// A tied head has no tensor, but is a linear module to the readers.
std::vector<std::string> DenseNamesWithHead(WrittenModules modules) {
  if (std::ranges::count(modules, kHeadModule, &WrittenModule::name) == 0) {
    modules.push_back({kHeadModule});
  }
  return NamesOfDenseModules(modules);
}

ConfigJson AwqSettingsJson(const OutputFormat& format, const WrittenModules& modules) {
  ConfigJson settings;
  settings["quant_method"] = "awq";
  settings["version"] = "gemm";
  settings["bits"] = format.layers.bits;
  settings["group_size"] = format.layers.group_size;
  settings["zero_point"] = true;  // they are stored even where all are alike
  settings["modules_to_not_convert"] = DenseNamesWithHead(modules);
  return settings;
}

ConfigJson HqqLayerJson(Precision precision) {
  ConfigJson weights;
  weights["nbits"] = precision.bits;
  weights["channel_wise"] = true;
  weights["group_size"] = nullptr;
  if (precision.group_size != kOneGroup) weights["group_size"] = precision.group_size;
  weights["optimize"] = true;
  weights["round_zero"] = precision.bits == 4;
  weights["axis"] = 1;
  weights["view_as_float"] = false;
  ConfigJson layer;
  layer["weight_quant_params"] = std::move(weights);
  layer["scale_quant_params"] = nullptr;
  layer["zero_quant_params"] = nullptr;
  layer["offload_meta"] = false;
  return layer;
}

ConfigJson HqqSettingsJson(const OutputFormat& format, const WrittenModules& modules) {
  ConfigJson settings;
  settings["quant_method"] = "hqq";
  const auto is_usual = [&](const WrittenModule& module) {
    return module.precision.value_or(format.layers) == format.layers;
  };
  if (std::ranges::all_of(modules, is_usual)) {
    settings["quant_config"] = HqqLayerJson(format.layers);
  } else {
    for (const auto& [tag, precision] : TagsOfPackedModules(modules)) {
      settings["quant_config"][tag] = HqqLayerJson(*precision);
    }
  }
  settings["skip_modules"] = DenseNamesWithHead(modules);
  return settings;
}

// Also descends into nested configs such as text_config, where readers look too.
void ReplaceOldSettings(ConfigJson& config, const char* dtype) {
  config.erase("quantization_config");
  config.erase("compression_config");
  for (const auto& entry : config.items()) {
    if (entry.key() == "dtype" || entry.key() == "torch_dtype") entry.value() = dtype;
    if (entry.key().ends_with("_config") && entry.value().is_object()) {
      ReplaceOldSettings(entry.value(), dtype);
    }
  }
}

absl::StatusOr<ConfigJson> ReadSourceConfig(const SourceFolders& source) {
  const bool is_own = source.base.empty() || EntryExists(source.model / "config.json");
  const std::filesystem::path path = (is_own ? source.model : source.base) / "config.json";
  SPILLWAY_ASSIGN_OR_RETURN(const MappedFile file, MapFile(path));
  ConfigJson config = ConfigJson::parse(ToStrictJson(file.text()).value_or(""), nullptr, false);
  if (!config.is_object()) {
    return InvalidArgument("{} is not a JSON object; correct it or download it again",
                           path.string());
  }
  return absl::StatusOr<ConfigJson>(absl::in_place, std::move(config));
}

absl::Status WriteJsonFile(const std::filesystem::path& path, const ConfigJson& json) {
  return WriteTextFile(path, json.dump(2, ' ', false, ConfigJson::error_handler_t::replace) + "\n");
}

}  // namespace

absl::Status WriteConfigs(const std::filesystem::path& folder, const SourceFolders& source,
                          const OutputFormat& format, const WrittenModules& modules) {
  SPILLWAY_ASSIGN_OR_RETURN(ConfigJson config, ReadSourceConfig(source));
  const char* dtype = TorchNameOf(format.model_type);
  ReplaceOldSettings(config, dtype);
  if (!config.contains("dtype")) config["torch_dtype"] = dtype;  // which every version reads

  ConfigJson& settings = config["quantization_config"];
  if (format.layout == OutputLayout::kHqq) {
    settings = HqqSettingsJson(format, modules);
  } else if (format.layout == OutputLayout::kAwqGemm) {
    settings = AwqSettingsJson(format, modules);
  } else {
    settings = GptqSettingsJson(format, modules);
    SPILLWAY_RETURN_IF_ERROR(WriteJsonFile(folder / "quantize_config.json", settings));
  }
  return WriteJsonFile(folder / kUnverifiedFolder / "config.json", config);
}

}  // namespace spillway
