#pragma once

#include <cstdint>
#include <vector>

#include "server/cli/bench/random/random_modules.h"

namespace spillway {

// The model's tensors, in shards that can be written side by side, the tables first. Weights have
// a mean of zero, and are scaled so that activations stay near 1 and logits near flat.
std::vector<Shard> PlanRandomWeights(const RandomShape& shape, const RandomFormat& format,
                                     uint64_t seed, float skew);

}  // namespace spillway
