#pragma once

#include <string>
#include <variant>
#include <vector>

#include "kernels/api/delta_net_op.h"
#include "kernels/api/ops.h"

namespace spillway {

struct RotarySpec {
  // One for each rotated pair of channels, with any scaling applied. Empty without RoPE.
  std::vector<float> frequencies;
  float scale = 1;              // multiplies the sine and cosine
  bool adjacent_pairs = false;  // channel 2i pairs with 2i + 1, not with i + the number of pairs
};

struct AttentionSpec {
  HeadShape heads;
  RotarySpec rotary;
  float scale = 1;     // multiplies the scores
  int window = 0;      // the sliding window; 0 is unlimited
  bool gated = false;  // each query head is followed by as many gates for its output
};

struct DeltaNetSpec {
  DeltaShape shape;
};

struct LayerSpec {
  // The part of the layer that carries information between tokens. Each kind has a folder in
  // engine/layers.
  std::variant<AttentionSpec, DeltaNetSpec> mixer;
  bool has_experts = false;

  // Only for a layer whose mixer is attention.
  [[nodiscard]] AttentionSpec& attention() { return std::get<AttentionSpec>(mixer); }
  [[nodiscard]] const AttentionSpec& attention() const { return std::get<AttentionSpec>(mixer); }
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
  int ffn_size = 0;  // the widest dense feed-forward block or shared expert
  int max_context = 0;
  NormKind norm = NormKind::kRms;
  float norm_epsilon = 0;
  Activation activation = Activation::kSilu;
  std::vector<LayerSpec> layers;
  ExpertSpec experts;
  // The feed-forward block reads the layer's input, not the residual after the mixer.
  bool parallel_blocks = false;
  float embedding_scale = 1;
  float logit_scale = 1;
};

}  // namespace spillway
