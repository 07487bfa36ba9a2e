#include "engine/models/matrix_groups.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <tuple>

#include "engine/checkpoint/examples.h"

namespace spillway {
namespace {

class MatrixGrouper {
 public:
  explicit MatrixGrouper(const ModelSpec& spec) : spec_(spec) {}

  std::vector<MatrixGroup> Group(const StoredModel& model, const std::vector<int>& ffn_sizes) && {
    const int hidden = spec_.hidden_size;
    Add("embedding", model.embedding, spec_.vocab_size, hidden);
    if (model.position_embedding) {
      Add("positions", *model.position_embedding, spec_.max_context, hidden);
    }
    for (layer_ = 0; layer_ < std::ssize(model.layers); ++layer_) {
      AddAttention(model.layers[layer_]);
      AddFeedForward(model.layers[layer_], ffn_sizes[layer_]);
    }
    layer_ = kNoLayer;
    if (model.head) Add("head", model.head->matrix, spec_.vocab_size, hidden);
    return std::move(groups_);
  }

 private:
  static constexpr int kNoLayer = -1;

  MatrixGroup& Add(std::string_view role, const StoredMatrix& matrix, int outputs, int inputs) {
    const MatrixFormat& format = matrix.format;
    const auto [place, is_new] = places_.try_emplace(
        {role, outputs, inputs, format.name, format.bits, format.group_size, format.act_order},
        groups_.size());
    if (is_new) groups_.push_back({std::string(role), outputs, inputs, format});
    MatrixGroup& group = groups_[place->second];
    ++group.count;
    if (layer_ != kNoLayer && (is_new || group.layers.back() != layer_)) {
      group.layers.push_back(layer_);
    }
    return group;
  }

  void AddLinear(std::string_view role, const StoredLinear& linear, int outputs, int inputs) {
    Add(role, linear.matrix, outputs, inputs).quantizable = true;
  }

  void AddRouted(std::string_view role, const StoredMatrix& matrix, int outputs, int inputs) {
    MatrixGroup& group = Add(role, matrix, outputs, inputs);
    group.quantizable = true;
    group.routed = true;
  }

  void AddAttention(const StoredLayer& layer) {
    const int hidden = spec_.hidden_size;
    const int queries = spec_.attention.heads * spec_.attention.head_dim;
    const int keys = spec_.attention.kv_heads * spec_.attention.head_dim;
    if (layer.qkv.size() == 1) {
      AddLinear("qkv", layer.qkv[0], queries + 2 * keys, hidden);
    } else {
      AddLinear("query", layer.qkv[0], queries, hidden);
      AddLinear("key", layer.qkv[1], keys, hidden);
      AddLinear("value", layer.qkv[2], keys, hidden);
    }
    AddLinear("output", layer.attention_output, hidden, queries);
  }

  void AddFeedForward(const StoredLayer& layer, int width) {
    const int hidden = spec_.hidden_size;
    const bool shared = layer.router.has_value();
    if (layer.gate) AddLinear(shared ? "shared gate" : "gate", *layer.gate, width, hidden);
    if (layer.up) AddLinear(shared ? "shared up" : "up", *layer.up, width, hidden);
    if (layer.down) AddLinear(shared ? "shared down" : "down", *layer.down, hidden, width);
    if (layer.router) Add("router", layer.router->matrix, spec_.experts.count, hidden);
    if (layer.shared_expert_gate) Add("shared router", layer.shared_expert_gate->matrix, 1, hidden);
    for (const StoredExpert& expert : layer.experts) {
      AddRouted("expert gate", expert.gate, spec_.experts.width, hidden);
      AddRouted("expert up", expert.up, spec_.experts.width, hidden);
      AddRouted("expert down", expert.down, hidden, spec_.experts.width);
    }
  }

  const ModelSpec& spec_;
  int layer_ = kNoLayer;
  std::vector<MatrixGroup> groups_;
  std::map<std::tuple<std::string_view, int, int, std::string_view, int, int, bool>, size_t>
      places_;
};

// Empty where they agree.
std::string ClaimAgainst(const MatrixGroup& group, const QuantizationConfig& claim) {
  const MatrixFormat& format = group.format;
  std::string differences;
  const auto add = [&](const std::string& text) {
    differences += (differences.empty() ? "" : ", ") + text;
  };
  std::string name = format.name;
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
  if (name.find(claim.method) == std::string::npos) add(Excerpt(claim.method));
  if (claim.varies_by_layer) return differences;
  if (claim.bits && *claim.bits != format.bits) add(fmt::format("{}-bit", *claim.bits));
  const auto span = [&](int size) {
    return size < 0 ? group.inputs : std::min(size, group.inputs);
  };
  if (claim.group_size && span(*claim.group_size) != span(format.group_size)) {
    add(*claim.group_size < 0 ? "per channel" : fmt::format("group {}", *claim.group_size));
  }
  if (claim.scattered_groups != format.act_order) {
    add(claim.scattered_groups ? "act-order" : "no act-order");
  }
  return differences;
}

}  // namespace

std::vector<MatrixGroup> GroupMatrices(const Architecture& architecture, const StoredModel& stored,
                                       const QuantizationConfig& claim) {
  std::vector<MatrixGroup> groups =
      MatrixGrouper(architecture.spec).Group(stored, architecture.ffn_sizes);
  if (!claim.claims_quantization()) return groups;
  // Any quantizer may leave some matrices dense, but not all.
  const bool all_dense = std::ranges::all_of(groups, &MatrixFormat::dense, &MatrixGroup::format);
  for (MatrixGroup& group : groups) {
    if (all_dense ? group.quantizable : !group.format.dense()) {
      group.claim = ClaimAgainst(group, claim);
    }
  }
  return groups;
}

}  // namespace spillway
