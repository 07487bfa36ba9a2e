#pragma once

#include <string>

#include "server/cli/bench/random/random_shape.h"

namespace spillway {

// The text of config.json.
std::string RandomModelConfig(const RandomShape& shape, const RandomFormat& format, int end_token);

}  // namespace spillway
