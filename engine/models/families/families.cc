#include "engine/models/families/families.h"

#include <algorithm>
#include <array>

#include "base/message_text.h"

namespace spillway {
namespace {

struct Family {
  std::string_view name;
  std::string_view model_type;
  std::string_view class_name;  // for files without a model_type
  Architecture (*describe)(const ConfigFile&);
};

constexpr std::array kFamilies = {
    Family{"Llama", "llama", "LlamaForCausalLM", DescribeLlama},
    Family{"Mistral", "mistral", "MistralForCausalLM", DescribeMistral},
    Family{"Mistral", "ministral", "MinistralForCausalLM", DescribeMistral},
    Family{"Mixtral", "mixtral", "MixtralForCausalLM", DescribeMixtral},
    Family{"Qwen2", "qwen2", "Qwen2ForCausalLM", DescribeQwen2},
    Family{"Qwen2-MoE", "qwen2_moe", "Qwen2MoeForCausalLM", DescribeQwen2Moe},
    Family{"Qwen3", "qwen3", "Qwen3ForCausalLM", DescribeQwen3},
    Family{"Qwen3-MoE", "qwen3_moe", "Qwen3MoeForCausalLM", DescribeQwen3Moe},
    Family{"Qwen3.5", "qwen3_5", "Qwen3_5ForConditionalGeneration", DescribeQwen35},
    Family{"Qwen3.5", "qwen3_5_text", "Qwen3_5ForCausalLM", DescribeQwen35},
    Family{"Qwen3.5-MoE", "qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", DescribeQwen35Moe},
    Family{"Qwen3.5-MoE", "qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", DescribeQwen35Moe},
    Family{"Granite", "granite", "GraniteForCausalLM", DescribeGranite},
    Family{"Granite-MoE", "granitemoe", "GraniteMoeForCausalLM", DescribeGraniteMoe},
    Family{"GPT-2", "gpt2", "GPT2LMHeadModel", DescribeGpt2},
    Family{"GPT-J", "gptj", "GPTJForCausalLM", DescribeGptj},
};

const Family* FindFamily(const ConfigFile& config) {
  const std::optional<std::string> model_type = config.LowerCase("model_type");
  const std::vector<std::string> classes = config.Strings("architectures");
  std::string known;
  for (const Family& family : kFamilies) {
    if (model_type ? *model_type == family.model_type
                   : std::ranges::find(classes, family.class_name) != classes.end()) {
      return &family;
    }
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.model_type);
  }
  const std::string cause =
      model_type ? fmt::format("\"{}\" is not supported", Excerpt(*model_type)) : "is missing";
  config.Reject("model_type", fmt::format("{}; use a model of one of the types {}", cause, known));
  return nullptr;
}

// A family puts the width of a dense layer in spec.ffn_size, even if no layer is dense.
void SetFfnSizes(Architecture& model) {
  for (const LayerSpec& layer : model.spec.layers) {
    model.ffn_sizes.push_back(layer.has_experts ? model.shared_expert_size : model.spec.ffn_size);
  }
  model.spec.ffn_size = std::ranges::max(model.ffn_sizes);
}

}  // namespace

absl::StatusOr<Architecture> ReadArchitecture(const ConfigFile& config) {
  const Family* family = FindFamily(config);
  if (family == nullptr) return config.status();
  Architecture architecture = family->describe(config);
  architecture.spec.family = family->name;
  SPILLWAY_RETURN_IF_ERROR(config.status());
  SetFfnSizes(architecture);
  return architecture;
}

}  // namespace spillway
