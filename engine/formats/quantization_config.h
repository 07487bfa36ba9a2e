#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "engine/checkpoint/config_file.h"

namespace spillway {

// How a GPTQ file stores zero points. No name or shape tells these apart.
enum class GptqZeros : uint8_t {
  kFieldMinusOne,  // v1: one less in each field, wrapping
  kWordMinusOnes,  // v1 by GPTQModel: a constant taken from whole words, so fields borrow
  kPlain,          // v2
};

// What a checkpoint's settings say about its quantization. Where the tensors show otherwise, the
// importers go by the tensors.
struct QuantizationConfig {
  std::string method;  // lower case; empty if unstated
  std::optional<int> bits;
  std::optional<int> group_size;  // -1 is one group
  bool scattered_groups = false;  // act-order, which only g_idx can describe
  bool varies_by_layer = false;
  bool symmetric = false;   // in every layer, each zero point is 2^(bits - 1)
  bool asymmetric = false;  // every layer needs stored zero points
  GptqZeros zeros = GptqZeros::kFieldMinusOne;
  bool zeros_are_stated = false;      // if false, there are no settings and `zeros` is a guess
  bool fieldwise_3bit_zeros = false;  // from GPTQModel 7, 3 bits are exempt from kWordMinusOnes
  // Before GPTQModel 7.3.2, `dynamic` did not change the width that v1's shift assumed.
  bool zeros_follow_global_bits = false;
  bool packs_any_width = false;  // AutoRound's extension of the GPTQ and AWQ layouts
  // The outputs and inputs that share a scale, in layers that are scaled by block.
  std::array<int, 2> scale_block = {128, 128};
  // If not empty, the setting that puts the quantized layers in a layout with no importer.
  std::string unsupported_layout;

  [[nodiscard]] bool claims_quantization() const { return bits || !method.empty(); }
  // Every setting that can change what the tensors decode to.
  [[nodiscard]] std::string DecodingRules() const;
};

// Takes each setting from the first that has it: quantize_config.json, quant_config.json, and
// quantization_config in the model's config.json or in its text_config. Where config.json has no
// such section, quantization_config.json stands in for it. ModelOpt may leave nothing but its
// hf_quant_config.json.
absl::StatusOr<QuantizationConfig> ReadQuantizationConfig(const std::filesystem::path& folder,
                                                          const ConfigFile& model_config);

// The error for a layout that has no importer. `subject` is a module, or "the model".
absl::Status UnsupportedLayout(std::string_view subject, std::string_view layout);

// The settings of methods that have keys of their own.

// Describes the setting if its value is stated and is none of `known`, in any letter case.
std::string DescribeIfUnknown(const ConfigFile& source, std::string_view key,
                              std::initializer_list<std::string_view> known);

// `settings` is the object that names the method, and records any fault.
void ReadHqqSettings(const ConfigFile& settings, QuantizationConfig& config);
void ReadAutoRoundSettings(const ConfigFile& settings, QuantizationConfig& config);
void ReadFp8Settings(const ConfigFile& settings, QuantizationConfig& config);
void ReadModelOptSettings(const ConfigFile& settings, QuantizationConfig& config);
void ReadCompressedTensorsSettings(const ConfigFile& settings, QuantizationConfig& config);

}  // namespace spillway
