#pragma once

// The keys of config.json that describe experts.

#include "engine/models/architecture.h"

namespace spillway {

// `usual` with the stated count and top_k. The count may be 0 only if `least_count` is.
ExpertSpec ReadExpertCounts(const ConfigFile& config, ExpertSpec usual, int least_count);

// Gives experts to the layers that decoder_sparse_step and mlp_only_layers choose.
void ApplyQwenExperts(const ConfigFile& config, const ExpertSpec& usual, Architecture& model);

}  // namespace spillway
