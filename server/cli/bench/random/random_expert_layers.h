#pragma once

// Random layers whose routing is known: a logit is N(0, 1) for each token plus skew * N(0, 1) for
// each expert. Plain random layers collapse onto a few experts, so these differ in three ways.
//
// - Channel 0 of the residual stream holds 1 and nothing writes to it. The router's weights for
//   it are the experts' share of the logit.
// - Each query equals its key, so a token attends to itself. An average over the context would be
//   the same for all tokens, and would grow from layer to layer.
// - Each block's output is a fixed share of the stream, whose size is therefore known. Attention
//   has most of it: a linear map does not magnify rounding errors, and changing experts does.

#include <cstdint>

#include "server/cli/bench/random/random_modules.h"

namespace spillway {

struct ExpertLayerRequest {
  const RandomShape& shape;
  const RandomModules& modules;
  int index = 0;
  uint64_t seed = 0;
  float skew = 0;
};

TensorToWrite WithConstantChannel(TensorToWrite embedding);
Shard PlanExpertLayer(const ExpertLayerRequest& request);

}  // namespace spillway
