#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace spillway {

inline constexpr int kRandomContext = 32768;
inline constexpr double kRandomNormEpsilon = 1e-6;

enum class RandomFamily : uint8_t { kQwen2, kQwen3Moe, kMixtral, kQwen35 };

struct RandomExperts {
  int count = 0;
  int top_k = 0;
  // What each block adds to the variance of the residual stream, as a share of it. Their sum sets
  // how well a layer's routing can be predicted from the layer before.
  float attention_share = 0;
  float experts_share = 0;
  bool shared_expert = false;  // as wide as the others
};

// The sizes that config.json gives as linear_*.
struct RandomLinearAttention {
  int attention_interval = 1;  // the last layer in each run of this many has full attention instead
  int key_heads = 0;
  int value_heads = 0;
  int head_dim = 0;
  int conv_taps = 4;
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
  RandomLinearAttention linear_attention;

  // Such a model's attention has a gate, and its norms store their weights minus one.
  [[nodiscard]] bool hybrid() const { return family == RandomFamily::kQwen35; }
  [[nodiscard]] bool attends(int layer) const {
    return (layer + 1) % linear_attention.attention_interval == 0;
  }
  [[nodiscard]] int query_outputs() const { return (hybrid() ? 2 : 1) * heads * head_dim; }
  [[nodiscard]] int rotary_dim() const { return hybrid() ? head_dim / 4 : head_dim; }
  [[nodiscard]] double rope_theta() const { return hybrid() ? 1e7 : 1e6; }
  [[nodiscard]] std::string prefix() const { return hybrid() ? "model.language_model." : "model."; }
};

enum class RandomLayout : uint8_t {
  kDense,
  kGptq,
  kAwq,
  kHqqAlongInputs,
  kHqqAlongOutputs,
  kNvfp4,
  kFp8,
  kGgufQ4KM,
  kGgufIq2M
};

struct RandomFormat {
  std::string_view name;
  RandomLayout layout = RandomLayout::kGptq;
  int bits = 4;  // only GPTQ has other widths
  int group_size = 128;
  bool act_order = false;

  [[nodiscard]] bool dense() const { return layout == RandomLayout::kDense; }
  [[nodiscard]] bool symmetric() const { return layout == RandomLayout::kGptq && bits == 4; }
  [[nodiscard]] bool hqq() const {
    return layout == RandomLayout::kHqqAlongInputs || layout == RandomLayout::kHqqAlongOutputs;
  }
  [[nodiscard]] bool gguf() const { return layout >= RandomLayout::kGgufQ4KM; }
  // Whether each output has a row of bytes, which gives weights of zero if it is all zeros.
  [[nodiscard]] bool by_rows() const { return dense() || layout >= RandomLayout::kNvfp4; }
  [[nodiscard]] int hqq_axis() const { return layout == RandomLayout::kHqqAlongInputs ? 1 : 0; }
};

std::span<const RandomShape> RandomShapes();
std::span<const RandomFormat> RandomFormats();

}  // namespace spillway
