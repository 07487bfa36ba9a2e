#include <algorithm>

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

std::vector<StoredExpert> FindFusedExperts(const std::string& module,
                                           const std::string& gate_up_name,
                                           const std::string& down_name, WeightFinder& finder) {
  const int count = finder.spec.experts.count;
  const int width = finder.spec.experts.width;
  const int hidden = finder.spec.hidden_size;
  const Tensor* gate_up = finder.lookup.Floats(gate_up_name, {count, int64_t{2} * width, hidden});
  const Tensor* down = finder.lookup.Floats(down_name, {count, hidden, width});
  RefuseRealBias(finder, gate_up_name + "_bias");
  RefuseRealBias(finder, down_name + "_bias");
  if (gate_up == nullptr || down == nullptr) return {};

  std::vector<StoredExpert> experts(count);
  for (size_t i = 0; i < experts.size(); ++i) {
    const auto matrix = [&](const char* name, const Tensor& fused, size_t index, int outputs,
                            int inputs) {
      return DenseMatrixIn(fused.Part(index * outputs * inputs, {outputs, inputs}),
                           {.module = fmt::format("{}.{}.{}", module, i, name),
                            .outputs = outputs,
                            .inputs = inputs,
                            .buffers = finder.expert_buffers});
    };
    experts[i] = {.gate = matrix(kDefaultExpertNames.gate, *gate_up, 2 * i, width, hidden),
                  .up = matrix(kDefaultExpertNames.up, *gate_up, 2 * i + 1, width, hidden),
                  .down = matrix(kDefaultExpertNames.down, *down, i, hidden, width)};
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
                          .buffers = finder.expert_buffers};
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
  bool quantized = lookup.AnyStartsWith(gate_up + ".");
  if (!has_module && !finder.names.stacked_gate_up.empty()) {
    gate_up = InExpertBlock(prefix, {finder.names.stacked_gate_up}, finder);
    quantized = lookup.MembersOf(gate_up).size() > 1;
    gate_up += ".weight";
    down = InExpertBlock(prefix, {finder.names.stacked_down}, finder) + ".weight";
  }
  if (quantized) {
    lookup.Refuse(InvalidArgument(
        "{} is both fused and quantized; use a copy that stores its experts one by one", module));
    return {};
  }
  // A layer with no experts at all counts as fused, which lists two missing names, not thousands.
  const bool fused = !has_module || lookup.Peek(gate_up) != nullptr || lookup.Peek(down) != nullptr;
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
