#pragma once

#include <cstdint>
#include <string_view>

namespace spillway {

enum class RandomFamily : uint8_t { kQwen2, kQwen3Moe, kMixtral };

struct RandomExperts {
  int count = 0;
  int top_k = 0;
  // What each block adds to the variance of the residual stream, as a share of it. Their sum sets
  // how well a layer's routing can be predicted from the layer before.
  float attention_share = 0;
  float experts_share = 0;
};

struct RandomShape {
  std::string_view name;
  int layers = 0;
  int hidden_size = 0;
  int ffn_size = 0;  // of one expert, if there are experts
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int vocab_size = 0;
  bool tied_head = false;
  RandomFamily family = RandomFamily::kQwen2;
  RandomExperts experts;
};

struct RandomFormat {
  std::string_view name;
  bool awq = false;  // else symmetric GPTQ
  bool act_order = false;
};

inline constexpr int kRandomGroupSize = 128;

}  // namespace spillway
