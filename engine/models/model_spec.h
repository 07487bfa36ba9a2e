#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "kernels/api/delta_net_op.h"
#include "kernels/api/ops.h"

namespace spillway {

struct RotarySpec {
  // One for each turned pair of channels, with any scaling applied. Empty without RoPE.
  std::vector<float> frequencies;
  float scale = 1;              // multiplies the sine and cosine
  bool adjacent_pairs = false;  // channel 2i turns with 2i + 1, not i with i + the number of pairs
};

// What carries information between tokens.
enum class Mixer : uint8_t { kAttention, kDeltaNet };

struct LayerSpec {
  int attention_window = 0;  // 0 is unlimited
  float attention_scale = 1;
  bool has_experts = false;
  Mixer mixer = Mixer::kAttention;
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
  ExpertSpec experts;
  // The feed-forward block reads the layer's input, not what attention made of it.
  bool parallel_blocks = false;
  bool gated_attention = false;  // see StripGatesOp
  DeltaShape delta_net;

  // Among the first `end` layers. For a layer's own index, that is its place in its kind of cache.
  [[nodiscard]] int CountMixers(Mixer mixer, size_t end = SIZE_MAX) const {
    const auto last = layers.begin() + static_cast<std::ptrdiff_t>(std::min(end, layers.size()));
    return static_cast<int>(std::ranges::count(layers.begin(), last, mixer, &LayerSpec::mixer));
  }
};

}  // namespace spillway
