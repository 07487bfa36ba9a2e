#include "engine/models/config/expert_keys.h"

#include <algorithm>
#include <limits>

#include "engine/models/config/config_keys.h"
#include "kernels/api/expert_ops.h"

namespace spillway {

ExpertSpec ReadExpertCounts(const ConfigFile& config, ExpertSpec usual, int least_count) {
  // transformers 5 renames the count in some families, and reads both names.
  const char* count_key = config.Has("num_local_experts") ? "num_local_experts" : "num_experts";
  constexpr std::string_view kTopK = "num_experts_per_tok";
  ExpertSpec experts = usual;
  experts.count = config.Int(count_key, least_count, kMaxLayerRecords).value_or(usual.count);
  if (experts.count == 0) return experts;
  experts.top_k = config.Int(kTopK, 1, kMaxTopK).value_or(usual.top_k);
  if (experts.top_k > experts.count) {
    config.Reject(kTopK, fmt::format("is {}; it must be at most the number of experts, {}",
                                     experts.top_k, experts.count));
  }
  return experts;
}

void ApplyQwenExperts(const ConfigFile& config, const ExpertSpec& usual, Architecture& model) {
  ExpertSpec experts = ReadExpertCounts(config, usual, /*least_count=*/0);
  if (experts.count == 0) return;
  experts.width = config.Int("moe_intermediate_size", 1, kLargestWidth).value_or(usual.width);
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
