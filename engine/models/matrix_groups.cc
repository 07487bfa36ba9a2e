#include "engine/models/matrix_groups.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <tuple>

#include "base/message_text.h"

namespace spillway {
namespace {

class MatrixGrouper {
 public:
  std::vector<MatrixGroup> Group(const StoredModel& model) && {
    Add("embedding", model.embedding);
    if (model.position_embedding) Add("positions", *model.position_embedding);
    for (layer_ = 0; layer_ < std::ssize(model.layers); ++layer_) {
      ForEachLinear(model.layers[layer_], [&](const StoredLinear& linear) {
        MatrixGroup& group = Add(linear.role, linear.matrix);
        group.quantizable = linear.use != MatrixUse::kSensitive;
        group.routed = linear.use == MatrixUse::kRoutedExpert;
      });
    }
    layer_ = kNoLayer;
    if (model.head) Add(model.head->role, model.head->matrix);
    return std::move(groups_);
  }

 private:
  static constexpr int kNoLayer = -1;

  MatrixGroup& Add(std::string_view role, const StoredMatrix& matrix) {
    const MatrixFormat& format = matrix.format;
    const auto [place, is_new] =
        places_.try_emplace({role, matrix.outputs, matrix.inputs, format.name, format.bits,
                             format.group_size, format.act_order, format.axis},
                            groups_.size());
    if (is_new) groups_.push_back({std::string(role), matrix.outputs, matrix.inputs, format});
    MatrixGroup& group = groups_[place->second];
    ++group.count;
    if (layer_ != kNoLayer && (is_new || group.layers.back() != layer_)) {
      group.layers.push_back(layer_);
    }
    return group;
  }

  int layer_ = kNoLayer;
  std::vector<MatrixGroup> groups_;
  std::map<std::tuple<std::string_view, int, int, std::string, int, int, bool, GroupAxis>, size_t>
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
  if (claim.group_size && span(*claim.group_size) != span(format.stated_group_size())) {
    add(*claim.group_size < 0 ? "per channel" : fmt::format("group {}", *claim.group_size));
  }
  // One group is the same in any order.
  if (claim.scattered_groups != format.act_order && format.group_size > 0) {
    add(claim.scattered_groups ? "act-order" : "no act-order");
  }
  return differences;
}

}  // namespace

std::vector<MatrixGroup> GroupMatrices(const StoredModel& stored, const QuantizationConfig& claim) {
  std::vector<MatrixGroup> groups = MatrixGrouper().Group(stored);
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
