#include <algorithm>

#include "engine/formats/scaled/scaled_weight.h"
#include "engine/layers/experts/experts.h"

namespace spillway {
namespace {

struct ExpertMatrixNames {
  const char* gate;
  const char* up;
  const char* down;
};

constexpr ExpertMatrixNames kDefaultExpertNames = {"gate_proj", "up_proj", "down_proj"};
constexpr ExpertMatrixNames kMixtralExpertNames = {"w1", "w3", "w2"};

// AutoGPTQ writes a bias of zeros for every layer that has none.
void RefuseRealBias(WeightFinder& finder, const std::string& name) {
  const Tensor* stored = finder.lookup.Peek(name);
  if (stored == nullptr || finder.lookup.Floats(name, stored->shape) == nullptr) return;
  const absl::StatusOr<Tensor> bias = stored->CopiedInto(finder.expert_buffers.get());
  if (!bias.ok()) {
    finder.lookup.Refuse(bias.status());
  } else if (std::ranges::any_of(bias->Floats(), [](float value) { return value != 0; })) {
    finder.lookup.Refuse(
        InvalidArgument("{} is not zero; use a model whose experts have no biases", name));
  }
}

// The matrices in the tensor `name`, which has `parts` for each expert. Empty on failure.
std::vector<StoredMatrix> FindStack(const std::string& name, int parts, int outputs, int inputs,
                                    WeightFinder& finder) {
  const int count = finder.spec.experts.count;
  const std::string module = name.ends_with(".weight") ? name.substr(0, name.rfind('.')) : name;
  const MatrixSlot slot{.module = module,
                        .outputs = outputs,
                        .inputs = inputs,
                        .buffers = finder.expert_buffers,
                        .of_expert = true};
  TensorLookup& lookup = finder.lookup;
  RefuseRealBias(finder, name + "_bias");
  if (IsScaledStack(module, lookup)) {
    RefuseRealBias(finder, module + ".bias");
    return FindScaledStack({slot, count, parts}, finder.quantization, lookup);
  }
  if (lookup.MembersOf(module).size() > (module == name ? 0U : 1U) ||
      lookup.AnyStartsWith(module + "_scale") || lookup.AnyStartsWith(module + "_weight_scale")) {
    lookup.Refuse(InvalidArgument(
        "{} is both fused and quantized, but not to FP8, INT8 or FP4; use a copy that stores its "
        "experts one by one",
        module));
    return {};
  }
  const Tensor* stack = lookup.Floats(name, {count, int64_t{parts} * outputs, inputs});
  std::vector<StoredMatrix> matrices(stack != nullptr ? count * parts : 0);
  for (size_t i = 0; i < matrices.size(); ++i) {
    matrices[i] = DenseMatrixIn(stack->Part(i * outputs * inputs, {outputs, inputs}), slot);
  }
  return matrices;
}

std::vector<StoredExpert> FindFusedExperts(const std::string& module,
                                           const std::string& gate_up_name,
                                           const std::string& down_name, WeightFinder& finder) {
  const int width = finder.spec.experts.width;
  const int hidden = finder.spec.hidden_size;
  std::vector<StoredMatrix> gate_up = FindStack(gate_up_name, 2, width, hidden, finder);
  std::vector<StoredMatrix> down = FindStack(down_name, 1, hidden, width, finder);
  if (gate_up.empty() || down.empty()) return {};

  std::vector<StoredExpert> experts(down.size());
  for (size_t i = 0; i < experts.size(); ++i) {
    const auto named = [&](const char* name, StoredMatrix& matrix) {
      matrix.module = fmt::format("{}.{}.{}", module, i, name);
      return std::move(matrix);
    };
    experts[i] = {.gate = named(kDefaultExpertNames.gate, gate_up[2 * i]),
                  .up = named(kDefaultExpertNames.up, gate_up[2 * i + 1]),
                  .down = named(kDefaultExpertNames.down, down[i])};
  }
  return experts;
}

// Any expert will do, so that a missing one is reported under its own name.
ExpertMatrixNames ChooseExpertNames(const std::string& module, WeightFinder& finder) {
  for (int expert = 0; expert < finder.spec.experts.count; ++expert) {
    for (const ExpertMatrixNames& names : {kDefaultExpertNames, kMixtralExpertNames}) {
      if (finder.lookup.AnyStartsWith(fmt::format("{}.{}.{}.", module, expert, names.up))) {
        return names;
      }
    }
  }
  return kDefaultExpertNames;
}

std::vector<StoredExpert> FindSeparateExperts(const std::string& module, WeightFinder& finder) {
  const ExpertMatrixNames names = ChooseExpertNames(module, finder);
  const int width = finder.spec.experts.width;
  const int hidden = finder.spec.hidden_size;
  const auto matrix = [&](size_t expert, const char* name, int outputs, int inputs) {
    const MatrixSlot slot{.module = fmt::format("{}.{}.{}", module, expert, name),
                          .outputs = outputs,
                          .inputs = inputs,
                          .buffers = finder.expert_buffers,
                          .of_expert = true};
    RefuseRealBias(finder, slot.module + ".bias");
    return FindMatrix(slot, finder.quantization, finder.lookup).value_or(StoredMatrix());
  };
  std::vector<StoredExpert> experts(finder.spec.experts.count);
  for (size_t i = 0; i < experts.size(); ++i) {
    experts[i] = {.gate = matrix(i, names.gate, width, hidden),
                  .up = matrix(i, names.up, width, hidden),
                  .down = matrix(i, names.down, hidden, width)};
  }
  return experts;
}

// The first of `names` that one of the family's expert blocks has.
std::string InExpertBlock(const std::string& prefix, const std::vector<std::string>& names,
                          const WeightFinder& finder) {
  for (const std::string& block : finder.names.expert_blocks) {
    for (const std::string& name : names) {
      std::string module = fmt::format("{}{}.{}", prefix, block, name);
      if (finder.lookup.AnyStartsWith(module + ".")) return module;
    }
  }
  return fmt::format("{}{}.{}", prefix, finder.names.expert_blocks.front(), names.front());
}

std::vector<StoredExpert> FindRoutedExperts(const std::string& prefix, WeightFinder& finder) {
  TensorLookup& lookup = finder.lookup;
  const std::string module = InExpertBlock(prefix, {"experts"}, finder);
  const bool has_module = lookup.AnyStartsWith(module + ".");
  std::string gate_up = module + ".gate_up_proj";
  std::string down = module + ".down_proj";
  if (!has_module && !finder.names.stacked_gate_up.empty()) {
    gate_up = InExpertBlock(prefix, {finder.names.stacked_gate_up}, finder) + ".weight";
    down = InExpertBlock(prefix, {finder.names.stacked_down}, finder) + ".weight";
  }
  // A layer with no experts at all counts as fused, which lists two missing names, not thousands.
  const bool fused = !has_module || lookup.AnyStartsWith(gate_up) || lookup.AnyStartsWith(down);
  return fused ? FindFusedExperts(module, gate_up, down, finder)
               : FindSeparateExperts(module, finder);
}

}  // namespace

void FindExperts(int shared_width, WeightFinder& finder, StoredLayer& layer) {
  StoredFeedForward& ffn = layer.ffn;
  ffn.router =
      finder.NarrowLinear("router", InExpertBlock(layer.prefix, finder.names.routers, finder),
                          finder.spec.experts.count);
  layer.experts = FindRoutedExperts(layer.prefix, finder);
  for (const auto& [gate, up, down] : layer.experts) {
    finder.formats.insert(finder.formats.end(), {gate.format, up.format, down.format});
  }

  if (shared_width == 0) return;
  const int hidden = finder.spec.hidden_size;
  const std::string shared = InExpertBlock(layer.prefix, {"shared_expert"}, finder);
  ffn.gate = finder.Linear("shared gate", {shared + ".gate_proj", shared_width, hidden});
  ffn.up = finder.Linear("shared up", {shared + ".up_proj", shared_width, hidden});
  ffn.down = finder.Linear("shared down", {shared + ".down_proj", hidden, shared_width});
  ffn.shared_expert_gate = finder.NarrowLinear("shared router", shared + "_gate", 1);
}

}  // namespace spillway
