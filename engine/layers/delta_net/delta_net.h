#pragma once

// Gated DeltaNet: linear attention that keeps a recurrent state in place of keys and values.
// kernels/api/delta_net_op.h has the arithmetic.

#include <memory>

#include "engine/checkpoint/config_file.h"
#include "engine/layers/mixer.h"

namespace spillway {

// Gives a DeltaNet to each layer that layer_types calls linear_attention. Without that key, all but
// the last of every full_attention_interval layers get one.
void ApplyDeltaNetLayers(const ConfigFile& config, ModelSpec& spec);

std::shared_ptr<const Mixer> MakeMixerOfKind(const DeltaNetSpec& spec);

}  // namespace spillway
