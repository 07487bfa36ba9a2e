#pragma once

// Causal attention over the paged KV cache, with grouped queries. RoPE, norms on queries and keys,
// a sliding window and gates on the output are each optional.

#include <memory>

#include "engine/layers/mixer.h"

namespace spillway {

std::shared_ptr<const Mixer> MakeMixerOfKind(const AttentionSpec& spec);

}  // namespace spillway
