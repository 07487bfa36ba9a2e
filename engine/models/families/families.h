#pragma once

#include <optional>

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
Architecture DescribeGranite(const ConfigFile& config);
Architecture DescribeGraniteMoe(const ConfigFile& config);
Architecture DescribeGpt2(const ConfigFile& config);
Architecture DescribeGptj(const ConfigFile& config);

// transformers' defaults, where they differ between the families that follow Llama.
struct LlamaLikeDefaults {
  int vocab_size = 0;
  int ffn_size = 0;
  int max_context = 0;
  std::optional<int> kv_heads;  // without it, one for each query head
  std::optional<int> head_dim;  // without it, the hidden size over the number of heads
  int hidden_size = 4096;
  int layers = 32;
  int heads = 32;
  double norm_epsilon = 1e-6;
  double rope_theta = 10000;
  std::optional<double> partial_rotary_factor;  // without it, RoPE rotates whole heads
};

// RMS norms, RoPE and a gated feed-forward block under Llama's names, with no biases or windows.
Architecture DescribeLlamaLike(const ConfigFile& config, const LlamaLikeDefaults& defaults);

// Adds norms on queries and keys, and the biases that attention_bias asks for.
void ApplyQwen3Attention(const ConfigFile& config, Architecture& model);

}  // namespace spillway
