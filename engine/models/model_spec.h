#pragma once

#include <string>
#include <vector>

#include "kernels/api/ops.h"

namespace spillway {

struct RotarySpec {
  // One for each turned pair of channels, with any scaling applied. Empty without RoPE.
  std::vector<float> frequencies;
  float scale = 1;              // multiplies the sine and cosine
  bool adjacent_pairs = false;  // channel 2i turns with 2i + 1, not i with i + the number of pairs
};

struct LayerSpec {
  int attention_window = 0;  // 0 is unlimited
  float attention_scale = 1;
  bool has_experts = false;
};

// The same in every layer that has experts. Each is a gated feed-forward block without biases.
struct ExpertSpec {
  int count = 0;
  int top_k = 0;
  int width = 0;
  bool normalise_weights = true;  // the chosen experts' probabilities are scaled to a sum of 1
};

// A decoder as data: all that the runtime knows about a family.
struct ModelSpec {
  std::string family;  // "Qwen2"
  int vocab_size = 0;
  int hidden_size = 0;
  int ffn_size = 0;
  int max_context = 0;
  HeadShape attention;
  NormKind norm = NormKind::kRms;
  float norm_epsilon = 0;
  Activation activation = Activation::kSilu;
  RotarySpec rotary;
  std::vector<LayerSpec> layers;
  bool gated_ffn = true;  // the layers have a `gate`
  ExpertSpec experts;
  // The feed-forward block reads the layer's input, not what attention made of it.
  bool parallel_blocks = false;
};

}  // namespace spillway
