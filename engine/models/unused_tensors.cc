#include "engine/models/unused_tensors.h"

#include <algorithm>
#include <array>

#include "base/message_text.h"
#include "engine/checkpoint/weights_names.h"

namespace spillway {
namespace {

// Families with Llama's names differ by the norms that they add, as Qwen3 and Gemma do.
bool IsNormInLayer(const std::string& name, const StoredModel& model) {
  return name.ends_with("norm.weight") &&
         std::ranges::any_of(model.layers, [&](const StoredLayer& layer) {
           return name.starts_with(layer.prefix);
         });
}

}  // namespace

bool IsIgnorable(const std::string& unused_name) {
  constexpr std::array kEndings = {
      // Buffers that older versions of transformers saved, a tied head's copy, and an empty index.
      "rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias", "lm_head.weight", ".g_idx",
      // For programs that also round activations or the KV cache.
      ".input_scale", ".input_zero_point", ".output_scale", ".output_zero_point", ".q_scale",
      ".k_scale", ".v_scale"};
  return std::ranges::any_of(kEndings, [&](const char* end) { return unused_name.ends_with(end); });
}

absl::Status CheckForeignTensors(std::vector<std::string> names, const ModuleNames& modules,
                                 const StoredModel& model, std::vector<std::string>& warnings) {
  std::erase_if(names, [&](const std::string& name) { return modules.IsInOtherPart(name); });
  for (const std::string& name : names) {
    if (name.ends_with(".act.scales")) {
      return InvalidArgument("AWQ's scaled activations ({}) are not supported; use a GPTQ copy",
                             Excerpt(name));
    }
    if (name.find(".lora_") != std::string::npos) {
      return InvalidArgument("{} belongs to an adapter; {}", Excerpt(name), kHowToMergeAdapter);
    }
    if (IsNormInLayer(name, model)) {
      return InvalidArgument(
          "{} has no place in a model of this model_type; use the config.json of these weights",
          Excerpt(name));
    }
  }
  if (!names.empty()) {
    warnings.push_back(fmt::format("ignoring {} that config.json does not call for ({})",
                                   CountOf(names.size(), "tensor"), ListExamples(names)));
  }
  return absl::OkStatus();
}

}  // namespace spillway
