#pragma once

// The keys of config.json that describe sliding windows and RoPE.

#include <optional>

#include "engine/checkpoint/config_file.h"
#include "engine/weights/model_spec.h"

namespace spillway {

// The value of sliding_window: 4096 if absent, and 0 (unlimited) if null.
int ReadSlidingWindow(const ConfigFile& config);
// The same, but 0 unless use_sliding_window is set.
int ReadQwenSlidingWindow(const ConfigFile& config);

// Gives `window` to the layers that layer_types marks or, without that key, to all from
// `first_sliding_layer` on.
void ApplySlidingWindow(const ConfigFile& config, int window, int first_sliding_layer,
                        ModelSpec& spec);

// The same, by Qwen's use_sliding_window and max_window_layers.
void ApplyQwenSlidingWindow(const ConfigFile& config, ModelSpec& spec);

struct ScaledRotary {
  RotarySpec spec;
  double context = 0;  // the longest sequence that the scaling provides for
};

// Reads rope_theta and rope_scaling, or transformers 5's rope_parameters. `positions` is
// max_position_embeddings, and `default_theta` stands in for an absent rope_theta. Only a family
// with a `default_share` takes a partial_rotary_factor. The arithmetic is float32 wherever
// transformers' is, because positions in the tens of thousands magnify the last bit of a frequency.
ScaledRotary ReadRotary(const ConfigFile& config, int head_dim, int positions, double default_theta,
                        std::optional<double> default_share = std::nullopt);

}  // namespace spillway
