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

enum class RandomLayout : uint8_t { kDense, kGptq, kAwq, kHqqAlongInputs, kHqqAlongOutputs };

struct RandomFormat {
  std::string_view name;
  RandomLayout layout = RandomLayout::kGptq;
  int bits = 4;  // only GPTQ has other widths
  int group_size = 128;
  bool act_order = false;

  [[nodiscard]] bool dense() const { return layout == RandomLayout::kDense; }
  [[nodiscard]] bool symmetric() const { return layout == RandomLayout::kGptq && bits == 4; }
  [[nodiscard]] bool hqq() const { return layout >= RandomLayout::kHqqAlongInputs; }
  [[nodiscard]] int hqq_axis() const { return layout == RandomLayout::kHqqAlongInputs ? 1 : 0; }
};

}  // namespace spillway
