#pragma once

// The keys of config.json that describe sliding windows.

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

}  // namespace spillway
