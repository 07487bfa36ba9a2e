#pragma once

#include "engine/weights/weight_finder.h"

namespace spillway {

// Finds a layer's router, its routed experts, and a shared expert unless `shared_width` is 0.
// Routed experts may be stored one by one, or fused into two dense tensors. `layer` must have its
// prefix.
void FindExperts(int shared_width, WeightFinder& finder, StoredLayer& layer);

}  // namespace spillway
