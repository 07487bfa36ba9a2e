#pragma once

// A random Gated DeltaNet mixer. Its heads range from those that forget within a token to those
// that remember for hundreds, so the output depends on the state. Yet it shares almost nothing
// between tokens, which would bias their routing: the output gate is kept so small that SiLU is
// nearly linear, and so gives each channel a fresh sign.

#include <string>

#include "server/cli/bench/random/random_modules.h"

namespace spillway {

// Adds all of the mixer but its last product, and returns that, scaled to `output_deviation`.
RandomLinear AddDeltaNetInputs(const RandomShape& shape, const RandomModules& modules,
                               const std::string& layer, float output_deviation, Shard& shard);

}  // namespace spillway
