#pragma once

// The keys of config.json that describe experts.

#include "engine/checkpoint/config_file.h"
#include "engine/weights/architecture.h"

namespace spillway {

// `defaults` with the stated count and top_k. The count may be 0 only if `min_count` is.
ExpertSpec ReadExpertCounts(const ConfigFile& config, ExpertSpec defaults, int min_count);

// Gives experts to the layers that decoder_sparse_step and mlp_only_layers choose.
void ApplyQwenExperts(const ConfigFile& config, const ExpertSpec& defaults, Architecture& model);

}  // namespace spillway
