#include <utility>

#include "server/cli/bench/random/random_gguf.h"
#include "server/cli/bench/random/random_parts.h"

namespace spillway {
namespace {

// llama.cpp's numbers.
constexpr uint32_t kFileTypeQ4KM = 15;
constexpr uint32_t kFileTypeIq2M = 29;
constexpr uint32_t kQuantizationVersion = 2;
constexpr int32_t kNormalToken = 1;
constexpr int32_t kControlToken = 3;

std::string GgufArchitecture(const RandomShape& shape) {
  if (shape.family == RandomFamily::kQwen2) return "qwen2";
  if (shape.family == RandomFamily::kMixtral) return "llama";
  if (shape.family == RandomFamily::kQwen3Moe) return "qwen3moe";
  return shape.experts.count > 0 ? "qwen35moe" : "qwen35";
}

// Without the architecture's name in front.
GgufKeyList ShapeKeys(const RandomShape& shape) {
  GgufKeyList keys = {{"attention.layer_norm_rms_epsilon", static_cast<float>(kRandomNormEpsilon)},
                      {"rope.freq_base", static_cast<float>(shape.rope_theta())}};
  const auto add = [&](const char* name, int size) {
    keys.emplace_back(name, static_cast<uint32_t>(size));
  };
  add("block_count", shape.layers);
  add("context_length", kRandomContext);
  add("embedding_length", shape.hidden_size);
  add("feed_forward_length", shape.ffn_size);
  add("attention.head_count", shape.heads);
  add("attention.head_count_kv", shape.kv_heads);
  add("attention.key_length", shape.head_dim);
  add("attention.value_length", shape.head_dim);
  add("rope.dimension_count", shape.rotary_dim());
  if (shape.experts.count > 0) {
    add("expert_count", shape.experts.count);
    add("expert_used_count", shape.experts.top_k);
    if (shape.family != RandomFamily::kMixtral) add("expert_feed_forward_length", shape.ffn_size);
    if (shape.experts.shared_expert) add("expert_shared_feed_forward_length", shape.ffn_size);
  }
  if (!shape.hybrid()) return keys;
  const RandomLinearAttention& linear = shape.linear_attention;
  add("full_attention_interval", linear.attention_interval);
  add("ssm.conv_kernel", linear.conv_taps);
  add("ssm.state_size", linear.head_dim);
  add("ssm.group_count", linear.key_heads);
  add("ssm.time_step_rank", linear.value_heads);
  add("ssm.inner_size", linear.value_heads * linear.head_dim);
  // How the rotated pairs are shared between an image's three axes. For text they are all alike.
  const int pairs = shape.rotary_dim() / 2;
  keys.emplace_back("rope.dimension_sections",
                    std::vector<int32_t>{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
  return keys;
}

void AddTokenizerKeys(int vocab_size, GgufKeyList& keys) {
  SyntheticVocabulary vocabulary = MakeSyntheticVocabulary(vocab_size);
  std::vector<int32_t> types(vocabulary.first_marker, kNormalToken);
  types.resize(vocab_size, kControlToken);
  keys.emplace_back("tokenizer.ggml.model", std::string("gpt2"));
  keys.emplace_back("tokenizer.ggml.pre", std::string("gpt-2"));
  keys.emplace_back("tokenizer.ggml.tokens", std::move(vocabulary.tokens));
  keys.emplace_back("tokenizer.ggml.token_type", std::move(types));
  keys.emplace_back("tokenizer.ggml.merges", std::move(vocabulary.merges));
  keys.emplace_back("tokenizer.ggml.eos_token_id", static_cast<uint32_t>(vocabulary.end_token));
  keys.emplace_back("tokenizer.ggml.add_bos_token", false);
  keys.emplace_back("tokenizer.chat_template", std::move(vocabulary.chat_template));
}

}  // namespace

GgufKeyList RandomGgufKeys(const RandomShape& shape, const RandomFormat& format) {
  const std::string architecture = GgufArchitecture(shape);
  const bool k_types = format.layout == RandomLayout::kGgufQ4KM;
  GgufKeyList keys = {{"general.architecture", architecture},
                      {"general.name", std::string(shape.name)},
                      {"general.file_type", k_types ? kFileTypeQ4KM : kFileTypeIq2M},
                      {"general.quantization_version", kQuantizationVersion}};
  for (auto& [name, value] : ShapeKeys(shape)) {
    keys.emplace_back(fmt::format("{}.{}", architecture, name), std::move(value));
  }
  AddTokenizerKeys(shape.vocab_size, keys);
  return keys;
}

}  // namespace spillway
