#include <algorithm>
#include <limits>

#include "engine/layers/config_keys.h"
#include "engine/layers/experts/experts.h"
#include "kernels/api/expert_ops.h"

namespace spillway {

ExpertSpec ReadExpertCounts(const ConfigFile& config, ExpertSpec defaults, int min_count) {
  // transformers 5 renames the count in some families, and reads both names.
  const char* count_key = config.Has("num_local_experts") ? "num_local_experts" : "num_experts";
  constexpr std::string_view kTopK = "num_experts_per_tok";
  ExpertSpec experts = defaults;
  experts.count = config.Int(count_key, min_count, kMaxLayerRecords).value_or(defaults.count);
  if (experts.count == 0) return experts;
  experts.top_k = config.Int(kTopK, 1, kMaxTopK).value_or(defaults.top_k);
  if (experts.top_k > experts.count) {
    config.Reject(kTopK, fmt::format("is {}; it must be at most the number of experts, {}",
                                     experts.top_k, experts.count));
  }
  return experts;
}

void ApplyQwenExperts(const ConfigFile& config, const ExpertSpec& defaults, Architecture& model) {
  ExpertSpec experts = ReadExpertCounts(config, defaults, /*min_count=*/0);
  if (experts.count == 0) return;
  experts.width = config.Int("moe_intermediate_size", 1, kMaxWidth).value_or(defaults.width);
  experts.normalise_weights = config.Bool("norm_topk_prob").value_or(false);
  const int step =
      config.Int("decoder_sparse_step", 1, std::numeric_limits<int>::max()).value_or(1);
  const std::vector<int> dense_layers = config.Ints("mlp_only_layers");
  for (int layer = step - 1; layer < std::ssize(model.spec.layers); layer += step) {
    if (std::ranges::find(dense_layers, layer) != dense_layers.end()) continue;
    model.spec.layers[layer].has_experts = true;
    model.spec.experts = experts;
  }
  model.names.expert_blocks = {"mlp"};
}

}  // namespace spillway
