#include <nlohmann/json.hpp>

#include "server/cli/bench/random/random_parts.h"

namespace spillway {
namespace {

nlohmann::json CommonSettings(const RandomShape& shape, int end_token) {
  return {{"num_hidden_layers", shape.layers},
          {"hidden_size", shape.hidden_size},
          {"num_attention_heads", shape.heads},
          {"num_key_value_heads", shape.kv_heads},
          {"vocab_size", shape.vocab_size},
          {"tie_word_embeddings", shape.tied_head},
          {"max_position_embeddings", kRandomContext},
          {"hidden_act", "silu"},
          {"rms_norm_eps", kRandomNormEpsilon},
          {"eos_token_id", end_token}};
}

nlohmann::json FamilySettings(const RandomShape& shape) {
  if (shape.family == RandomFamily::kQwen2) {
    return {{"architectures", nlohmann::json::array({"Qwen2ForCausalLM"})},
            {"model_type", "qwen2"}};
  }
  if (shape.family == RandomFamily::kMixtral) {
    return {{"architectures", nlohmann::json::array({"MixtralForCausalLM"})},
            {"model_type", "mixtral"},
            {"num_local_experts", shape.experts.count},
            {"num_experts_per_tok", shape.experts.top_k}};
  }
  return {{"architectures", nlohmann::json::array({"Qwen3MoeForCausalLM"})},
          {"model_type", "qwen3_moe"},
          {"head_dim", shape.head_dim},
          {"moe_intermediate_size", shape.ffn_size},
          {"num_experts", shape.experts.count},
          {"num_experts_per_tok", shape.experts.top_k},
          {"norm_topk_prob", true}};
}

nlohmann::json FlatConfig(const RandomShape& shape, int end_token) {
  nlohmann::json config = CommonSettings(shape, end_token);
  config.update({{"intermediate_size", shape.ffn_size},
                 {"rope_theta", shape.rope_theta()},
                 {"torch_dtype", "float16"}});
  config.update(FamilySettings(shape));
  return config;
}

// As Qwen3.5's, without the vision tower.
nlohmann::json NestedConfig(const RandomShape& shape, int end_token) {
  const RandomLinearAttention& linear = shape.linear_attention;
  const bool has_experts = shape.experts.count > 0;
  const std::string type = has_experts ? "qwen3_5_moe" : "qwen3_5";
  nlohmann::json text = CommonSettings(shape, end_token);
  text.update({{"model_type", type + "_text"},
               {"dtype", "float16"},
               {"head_dim", shape.head_dim},
               {"linear_conv_kernel_dim", linear.conv_taps},
               {"linear_num_key_heads", linear.key_heads},
               {"linear_num_value_heads", linear.value_heads},
               {"linear_key_head_dim", linear.head_dim},
               {"linear_value_head_dim", linear.head_dim}});
  text["rope_parameters"] = {
      {"rope_type", "default"},
      {"rope_theta", shape.rope_theta()},
      {"partial_rotary_factor", static_cast<double>(shape.rotary_dim()) / shape.head_dim}};
  for (int layer = 0; layer < shape.layers; ++layer) {
    text["layer_types"].push_back(shape.attends(layer) ? "full_attention" : "linear_attention");
  }
  if (has_experts) {
    text.update({{"num_experts", shape.experts.count},
                 {"num_experts_per_tok", shape.experts.top_k},
                 {"moe_intermediate_size", shape.ffn_size},
                 {"shared_expert_intermediate_size", shape.ffn_size}});
  } else {
    text["intermediate_size"] = shape.ffn_size;
  }
  const char* architecture =
      has_experts ? "Qwen3_5MoeForConditionalGeneration" : "Qwen3_5ForConditionalGeneration";
  return {{"architectures", nlohmann::json::array({architecture})},
          {"model_type", type},
          {"dtype", "float16"},
          {"tie_word_embeddings", shape.tied_head},
          {"text_config", std::move(text)}};
}

// The matrices that stay in float16.
std::vector<std::string> UnquantizedModules(const RandomShape& shape) {
  std::vector<std::string> modules = {"lm_head"};
  for (int index = 0; index < shape.layers; ++index) {
    const auto add = [&](const char* name) {
      modules.push_back(fmt::format("{}layers.{}.{}", shape.prefix(), index, name));
    };
    if (shape.experts.count > 0) {
      add(shape.family == RandomFamily::kMixtral ? "block_sparse_moe.gate" : "mlp.gate");
    }
    if (shape.experts.shared_expert) add("mlp.shared_expert_gate");
    if (shape.attends(index)) continue;
    add("linear_attn.in_proj_a");
    add("linear_attn.in_proj_b");
  }
  return modules;
}

nlohmann::json ModelOptSettings(const RandomShape& shape, const RandomFormat& format) {
  const nlohmann::json numbers = {{"dynamic", false},
                                  {"num_bits", format.bits},
                                  {"type", "float"},
                                  {"group_size", format.group_size}};
  nlohmann::json settings = {
      {"quant_method", "modelopt"}, {"quant_algo", "NVFP4"}, {"ignore", UnquantizedModules(shape)}};
  settings["config_groups"]["group_0"] = {{"weights", numbers},
                                          {"input_activations", numbers},
                                          {"targets", nlohmann::json::array({"Linear"})}};
  return settings;
}

nlohmann::json QuantizationSettings(const RandomShape& shape, const RandomFormat& format) {
  if (format.layout == RandomLayout::kNvfp4) return ModelOptSettings(shape, format);
  if (format.layout == RandomLayout::kFp8) {
    return {{"quant_method", "fp8"},
            {"activation_scheme", "dynamic"},
            {"weight_block_size", {format.group_size, format.group_size}},
            {"modules_to_not_convert", UnquantizedModules(shape)}};
  }
  if (format.hqq()) {
    nlohmann::json settings = {{"quant_method", "hqq"}};
    settings["quant_config"]["weight_quant_params"] = {
        {"nbits", format.bits}, {"group_size", format.group_size}, {"axis", format.hqq_axis()}};
    return settings;
  }
  nlohmann::json settings = {{"bits", format.bits}, {"group_size", format.group_size}};
  if (format.layout == RandomLayout::kAwq) {
    settings.update({{"quant_method", "awq"}, {"version", "gemm"}, {"zero_point", true}});
  } else {
    settings.update(
        {{"quant_method", "gptq"}, {"desc_act", format.act_order}, {"sym", format.symmetric()}});
  }
  return settings;
}

}  // namespace

std::string RandomModelConfig(const RandomShape& shape, const RandomFormat& format, int end_token) {
  nlohmann::json config =
      shape.hybrid() ? NestedConfig(shape, end_token) : FlatConfig(shape, end_token);
  if (!format.dense()) config["quantization_config"] = QuantizationSettings(shape, format);
  return config.dump(2);
}

std::string ModelOptConfig(const RandomShape& shape, const RandomFormat& format) {
  nlohmann::json config;
  config["quantization"] = {{"quant_algo", "NVFP4"},
                            {"kv_cache_quant_algo", nullptr},
                            {"group_size", format.group_size},
                            {"exclude_modules", UnquantizedModules(shape)}};
  return config.dump(2);
}

}  // namespace spillway
