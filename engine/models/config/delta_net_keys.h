#pragma once

#include "engine/checkpoint/config_file.h"
#include "engine/models/model_spec.h"

namespace spillway {

// Gives a DeltaNet to each layer that layer_types calls linear_attention. Without that key, all but
// the last of every full_attention_interval layers get one.
void ApplyDeltaNetLayers(const ConfigFile& config, ModelSpec& spec);

}  // namespace spillway
