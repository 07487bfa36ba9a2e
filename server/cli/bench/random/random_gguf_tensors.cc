// The names and types that llama.cpp's converter and llama-quantize give a model's tensors.

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string_view>
#include <utility>

#include "server/cli/bench/random/random_gguf.h"
#include "server/cli/bench/random/random_tensors.h"

namespace spillway {
namespace {

// The last word of a module's name in transformers, and its name in GGUF.
constexpr auto kModuleNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"embed_tokens", "token_embd"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {"q_proj", "attn_q"},
    {"k_proj", "attn_k"},
    {"v_proj", "attn_v"},
    {"o_proj", "attn_output"},
    {"q_norm", "attn_q_norm"},
    {"k_norm", "attn_k_norm"},
    {"gate_proj", "ffn_gate"},
    {"up_proj", "ffn_up"},
    {"down_proj", "ffn_down"},
    {"w1", "ffn_gate"},
    {"w3", "ffn_up"},
    {"w2", "ffn_down"},
    {"gate", "ffn_gate_inp"},
    {"shared_expert_gate", "ffn_gate_inp_shexp"},
    {"in_proj_qkv", "attn_qkv"},
    {"in_proj_z", "attn_gate"},
    {"in_proj_a", "ssm_alpha"},
    {"in_proj_b", "ssm_beta"},
    {"conv1d", "ssm_conv1d"},
    {"A_log", "ssm_a"},
    {"dt_bias", "ssm_dt.bias"},
    {"norm", "ssm_norm"},
    {"out_proj", "ssm_out"},
});

struct TensorRole {
  int layer = -1;
  std::string_view module;  // in GGUF
  std::string_view suffix;  // ".weight", ".bias" or empty
  bool routed = false;
  bool shared = false;

  [[nodiscard]] std::string GgufName() const {
    const std::string block = layer < 0 ? "" : fmt::format("blk.{}.", layer);
    const char* kind = routed ? "_exps" : "";
    return fmt::format("{}{}{}{}", block, module, shared ? "_shexp" : kind, suffix);
  }
};

TensorRole RoleOf(std::string_view name, const RandomShape& shape) {
  TensorRole role;
  for (const std::string_view suffix : {".weight", ".bias"}) {
    if (!name.ends_with(suffix)) continue;
    name.remove_suffix(suffix.size());
    role.suffix = suffix;
  }
  constexpr std::string_view kLayers = "layers.";
  if (const size_t at = name.find(kLayers); at != std::string_view::npos) {
    std::from_chars(&name[at + kLayers.size()], name.data() + name.size(), role.layer);
  }
  role.routed = name.find(".experts.") != std::string_view::npos;
  role.shared = name.find(".shared_expert.") != std::string_view::npos;
  const std::string_view word = name.substr(name.rfind('.') + 1);
  const auto* row =
      std::ranges::find_if(kModuleNames, [&](const auto& names) { return names.first == word; });
  SPILLWAY_CHECK(row != kModuleNames.end());
  role.module = row->second;
  if (word == "norm" && role.layer < 0) role.module = "output_norm";
  if (role.module == "ffn_norm" && shape.hybrid()) role.module = "post_attention_norm";
  return role;
}

bool IsHead(const TensorRole& role, const RandomShape& shape) {
  return role.module == "output" || (role.module == "token_embd" && shape.tied_head);
}

bool MakesValues(const TensorRole& role) {
  return role.module == "attn_v" || role.module == "attn_qkv";
}

// llama-quantize gives attention more bits in a model with 8 experts. Its keys would get them too,
// but must keep the queries' type to equal them; see random_expert_layers.cc.
bool FavoursAttention(const RandomShape& shape) { return shape.experts.count == 8; }

std::string_view TypeInQ4KM(const TensorRole& role, const RandomShape& shape) {
  if (IsHead(role, shape)) return "Q6_K";
  if (FavoursAttention(shape) && MakesValues(role)) return "Q8_0";
  if (FavoursAttention(shape) && role.module == "attn_output") return "Q5_K";
  if (!MakesValues(role) && role.module != "ffn_down") return "Q4_K";
  // The first and last eighths of the layers, and every third between them.
  const int eighth = shape.layers / 8;
  const bool outer = role.layer < eighth || role.layer >= 7 * shape.layers / 8;
  return outer || (role.layer - eighth) % 3 == 2 ? "Q6_K" : "Q4_K";
}

std::string_view TypeInIq2M(const TensorRole& role, const RandomShape& shape) {
  if (IsHead(role, shape)) return "Q5_K";
  if (role.module == "token_embd") return "IQ3_S";
  if (role.module == "attn_output") return FavoursAttention(shape) ? "Q5_K" : "IQ3_S";
  if (MakesValues(role)) {
    return shape.heads >= 4 * shape.kv_heads || shape.experts.count >= 4 ? "Q4_K" : "IQ3_S";
  }
  // It counts tensors here, not layers.
  const int earlier = shape.experts.shared_expert ? 2 * role.layer + role.shared : role.layer;
  return role.module == "ffn_down" && earlier < shape.layers / 8 ? "IQ3_S" : "IQ2_S";
}

TensorToWrite InFloat32(const TensorToWrite& halves, const TensorRole& role, bool hybrid) {
  TensorToWrite floats = {halves.name, "F32", halves.shape, {}};
  std::erase(floats.shape, 1);
  if (role.module == "ssm_a") {
    floats.fill = Widened(halves.fill, [](float log) { return -std::exp(log); });
  } else {
    const bool less_one = hybrid && role.module.ends_with("_norm") && role.module != "ssm_norm";
    floats.fill = Widened(halves.fill, [less_one](float value) { return value + less_one; });
  }
  return floats;
}

}  // namespace

const GgmlType& GgufTypeOf(const std::string& name, const RandomShape& shape,
                           const RandomFormat& format) {
  const TensorRole role = RoleOf(name, shape);
  const bool k_types = format.layout == RandomLayout::kGgufQ4KM;
  return *FindGgmlType(k_types ? TypeInQ4KM(role, shape) : TypeInIq2M(role, shape));
}

std::vector<GgufTensorToWrite> ConvertToGguf(const Shard& shard, const RandomShape& shape,
                                             const RandomFormat& format) {
  std::vector<GgufTensorToWrite> tensors;
  for (const TensorToWrite& source : shard) {
    const TensorRole role = RoleOf(source.name, shape);
    const std::string name = role.GgufName();
    if (source.type == "F16") {
      const TensorToWrite floats = InFloat32(source, role, shape.hybrid());
      tensors.push_back({name, FindGgmlType("F32"), floats.shape, {floats}});
    } else if (const auto stack = std::ranges::find(tensors, name, &GgufTensorToWrite::name);
               stack != tensors.end()) {
      stack->parts.push_back(source);
    } else {
      const GgmlType& type = GgufTypeOf(source.name, shape, format);
      TensorShape sizes = {source.shape[0], source.shape[1] / type.block_bytes * type.block_values};
      if (role.routed) sizes.insert(sizes.begin(), shape.experts.count);
      tensors.push_back({name, &type, std::move(sizes), {source}});
    }
  }
  return tensors;
}

}  // namespace spillway
