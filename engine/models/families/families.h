#pragma once

#include "engine/checkpoint/config_file.h"
#include "engine/weights/architecture.h"

namespace spillway {

// Picks the family that config.json names, and has it read the rest.
absl::StatusOr<Architecture> ReadArchitecture(const ConfigFile& config);

// Each reads a config.json, with transformers' defaults for the keys that it leaves out. Faults
// are recorded in `config`.
Architecture DescribeLlama(const ConfigFile& config);
Architecture DescribeMistral(const ConfigFile& config);
Architecture DescribeMixtral(const ConfigFile& config);
Architecture DescribeQwen2(const ConfigFile& config);
Architecture DescribeQwen2Moe(const ConfigFile& config);
Architecture DescribeQwen3(const ConfigFile& config);
Architecture DescribeQwen3Moe(const ConfigFile& config);
Architecture DescribeQwen35(const ConfigFile& config);
Architecture DescribeQwen35Moe(const ConfigFile& config);
Architecture DescribeGpt2(const ConfigFile& config);
Architecture DescribeGptj(const ConfigFile& config);

}  // namespace spillway
