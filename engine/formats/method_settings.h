#pragma once

// The settings of methods that have keys of their own.

#include <initializer_list>
#include <string>
#include <string_view>

#include "engine/formats/quantization_config.h"

namespace spillway {

// Describes the setting if its value is stated and is none of `known`, in any letter case.
std::string DescribeIfUnknown(const ConfigFile& source, std::string_view key,
                              std::initializer_list<std::string_view> known);

// `settings` is the object that names the method, and records any fault.
void ReadHqqSettings(const ConfigFile& settings, QuantizationConfig& config);
void ReadAutoRoundSettings(const ConfigFile& settings, QuantizationConfig& config);
void ReadCompressedTensorsSettings(const ConfigFile& settings, QuantizationConfig& config);

}  // namespace spillway
