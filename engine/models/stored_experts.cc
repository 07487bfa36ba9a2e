#include "engine/models/stored_experts.h"

#include <algorithm>
#include <array>

namespace spillway {
namespace {

struct ExpertMatrixNames {
  const char* gate;
  const char* up;
  const char* down;
};

constexpr ExpertMatrixNames kUsualExpertNames = {"gate_proj", "up_proj", "down_proj"};
constexpr ExpertMatrixNames kMixtralExpertNames = {"w1", "w3", "w2"};

// AutoGPTQ writes a bias of zeros for every layer that has none.
void RefuseRealBias(const ExpertsSite& site, const std::string& name) {
  const Tensor* stored = site.lookup.Peek(name);
  if (stored == nullptr || site.lookup.Floats(name, stored->shape) == nullptr) return;
  const absl::StatusOr<Tensor> bias = stored->CopiedInto(site.buffers.get());
  if (!bias.ok()) {
    site.lookup.Refuse(bias.status());
  } else if (std::ranges::any_of(bias->Floats(), [](float value) { return value != 0; })) {
    site.lookup.Refuse(
        InvalidArgument("{} is not zero; use a model whose experts have no biases", name));
  }
}

std::vector<StoredExpert> FindFusedExperts(const ExpertsSite& site) {
  const int count = site.spec.experts.count;
  const int width = site.spec.experts.width;
  const int hidden = site.spec.hidden_size;
  const std::string gate_up_name = site.module + ".gate_up_proj";
  const std::string down_name = site.module + ".down_proj";
  const Tensor* gate_up = site.lookup.Floats(gate_up_name, {count, int64_t{2} * width, hidden});
  const Tensor* down = site.lookup.Floats(down_name, {count, hidden, width});
  RefuseRealBias(site, gate_up_name + "_bias");
  RefuseRealBias(site, down_name + "_bias");
  if (gate_up == nullptr || down == nullptr) return {};

  std::vector<StoredExpert> experts(count);
  for (size_t i = 0; i < experts.size(); ++i) {
    const auto matrix = [&](const char* name, const Tensor& fused, size_t index, int outputs,
                            int inputs) {
      return DenseMatrixIn(fused.Part(index * outputs * inputs, {outputs, inputs}),
                           {.module = fmt::format("{}.{}.{}", site.module, i, name),
                            .outputs = outputs,
                            .inputs = inputs,
                            .buffers = site.buffers});
    };
    experts[i] = {.gate = matrix(kUsualExpertNames.gate, *gate_up, 2 * i, width, hidden),
                  .up = matrix(kUsualExpertNames.up, *gate_up, 2 * i + 1, width, hidden),
                  .down = matrix(kUsualExpertNames.down, *down, i, hidden, width)};
  }
  return experts;
}

// Any expert will do, so that a missing one is reported under its own name.
ExpertMatrixNames ChooseExpertNames(const ExpertsSite& site) {
  for (int expert = 0; expert < site.spec.experts.count; ++expert) {
    for (const ExpertMatrixNames& names : {kUsualExpertNames, kMixtralExpertNames}) {
      if (site.lookup.AnyStartsWith(fmt::format("{}.{}.{}.", site.module, expert, names.up))) {
        return names;
      }
    }
  }
  return kUsualExpertNames;
}

std::vector<StoredExpert> FindSeparateExperts(const ExpertsSite& site) {
  const ExpertMatrixNames names = ChooseExpertNames(site);
  const int width = site.spec.experts.width;
  const int hidden = site.spec.hidden_size;
  const auto matrix = [&](size_t expert, const char* name, int outputs, int inputs) {
    const MatrixSlot slot{.module = fmt::format("{}.{}.{}", site.module, expert, name),
                          .outputs = outputs,
                          .inputs = inputs,
                          .buffers = site.buffers};
    RefuseRealBias(site, slot.module + ".bias");
    return FindMatrix(slot, site.quantization, site.lookup).value_or(StoredMatrix());
  };
  std::vector<StoredExpert> experts(site.spec.experts.count);
  for (size_t i = 0; i < experts.size(); ++i) {
    experts[i] = {.gate = matrix(i, names.gate, width, hidden),
                  .up = matrix(i, names.up, width, hidden),
                  .down = matrix(i, names.down, hidden, width)};
  }
  return experts;
}

}  // namespace

std::vector<StoredExpert> FindExperts(const ExpertsSite& site) {
  TensorLookup& lookup = site.lookup;
  if (lookup.AnyStartsWith(site.module + ".gate_up_proj.")) {
    lookup.Refuse(InvalidArgument(
        "{} is both fused and quantized; use a copy that stores its experts one by one",
        site.module));
    return {};
  }
  // A layer with no experts at all counts as fused, which lists two missing names, not thousands.
  const bool fused = lookup.Peek(site.module + ".gate_up_proj") != nullptr ||
                     lookup.Peek(site.module + ".down_proj") != nullptr ||
                     !lookup.AnyStartsWith(site.module + ".");
  return fused ? FindFusedExperts(site) : FindSeparateExperts(site);
}

}  // namespace spillway
