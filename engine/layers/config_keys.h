#pragma once

// Keys of config.json, and limits on their values, that the families and kinds of layer share.

#include <string_view>
#include <vector>

#include "engine/checkpoint/config_file.h"
#include "kernels/api/ops.h"

namespace spillway {

// Far above any real model, and low enough that no width in bits overflows an int.
inline constexpr int kMaxWidth = 1 << 22;
inline constexpr int kMaxHeads = 1 << 11;
inline constexpr int kMaxHeadDim = 1 << 11;
inline constexpr int kMaxLayers = 1 << 12;
// Positions are exact in float32 up to here.
inline constexpr int kMaxContext = 1 << 24;

Activation ReadActivation(const ConfigFile& config, std::string_view key, Activation fallback);
float ReadNormEpsilon(const ConfigFile& config, std::string_view key, double fallback);
// For each layer, whether layer_types gives it `type`. All others must be full_attention.
std::vector<bool> FindLayersOfType(const ConfigFile& config, std::string_view type, size_t layers);

}  // namespace spillway
