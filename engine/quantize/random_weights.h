#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "engine/quantize/safetensors_writer.h"

namespace spillway {

// A member of the Qwen2 family.
struct RandomShape {
  std::string_view name;
  int layers = 0;
  int hidden_size = 0;
  int ffn_size = 0;
  int heads = 0;
  int kv_heads = 0;
  int vocab_size = 0;
  bool tied_head = false;
};

struct RandomFormat {
  std::string_view name;
  bool awq = false;  // else symmetric GPTQ
  bool act_order = false;
};

inline constexpr int kRandomGroupSize = 128;

using Shard = std::vector<TensorToWrite>;

// The model's tensors, in shards that can be written side by side, the largest first. Weights have
// a mean of zero, and are scaled so that activations stay near 1 and logits near flat.
std::vector<Shard> PlanRandomWeights(const RandomShape& shape, const RandomFormat& format,
                                     uint64_t seed);

}  // namespace spillway
