#include <utility>

#include "engine/formats/awq/divided_inputs.h"
#include "engine/models/finding/weight_finder.h"

namespace spillway {
namespace {

// `down` is the last matrix that was found.
void FoldActivationScales(const std::string& name, int width, WeightFinder& finder,
                          StoredMatrix& down) {
  const std::optional<Tensor> divisors = finder.Floats(name, {width}, false);
  if (!divisors) return;
  finder.device_bytes -= down.format.DeviceBytes(finder.spec.hidden_size, width);
  down = WithInputsDivided(std::move(down), *divisors);
  finder.device_bytes += down.format.DeviceBytes(finder.spec.hidden_size, width);
  finder.formats.back() = down.format;
}

void FindDenseBlock(const std::string& prefix, int width, WeightFinder& finder,
                    StoredLayer& layer) {
  const ModuleNames& names = finder.names;
  const int hidden = finder.spec.hidden_size;
  const bool biased = finder.architecture.biases.ffn;
  if (!names.gate.empty()) {
    layer.gate = finder.Projection("gate", prefix + names.gate, width, hidden, biased);
  }
  layer.up = finder.Projection("up", prefix + names.up, width, hidden, biased);
  layer.down = finder.Projection("down", prefix + names.down, hidden, width, biased);
  FoldActivationScales(prefix + "mlp.act.scales", width, finder, layer.down->matrix);
}

// The module called `name` in the first of the family's blocks that has one.
std::string InExpertBlock(const std::string& prefix, const char* name, const WeightFinder& finder) {
  for (const std::string& block : finder.names.expert_blocks) {
    std::string module = fmt::format("{}{}.{}", prefix, block, name);
    if (finder.lookup.AnyStartsWith(module + ".")) return module;
  }
  return fmt::format("{}{}.{}", prefix, finder.names.expert_blocks.front(), name);
}

void FindExpertBlock(const std::string& prefix, int shared_size, WeightFinder& finder,
                     StoredLayer& layer) {
  const ModelSpec& spec = finder.spec;
  layer.router =
      finder.NarrowLinear("router", InExpertBlock(prefix, "gate", finder), spec.experts.count);
  layer.experts = FindExperts({InExpertBlock(prefix, "experts", finder), spec, finder.quantization,
                               finder.lookup, finder.expert_buffers});
  for (const auto& [gate, up, down] : layer.experts) {
    finder.formats.insert(finder.formats.end(), {gate.format, up.format, down.format});
  }
  if (shared_size == 0) return;
  const std::string shared = InExpertBlock(prefix, "shared_expert", finder);
  layer.gate = finder.Linear("shared gate", {shared + ".gate_proj", shared_size, spec.hidden_size});
  layer.up = finder.Linear("shared up", {shared + ".up_proj", shared_size, spec.hidden_size});
  layer.down = finder.Linear("shared down", {shared + ".down_proj", spec.hidden_size, shared_size});
  layer.shared_expert_gate = finder.NarrowLinear("shared router", shared + "_gate", 1);
}

}  // namespace

void FindFeedForward(size_t index, WeightFinder& finder, StoredLayer& layer) {
  layer.ffn_norm = finder.Norm(layer.prefix + finder.names.ffn_norm, finder.spec.hidden_size);
  const int width = finder.architecture.ffn_sizes[index];
  if (finder.spec.layers[index].has_experts) {
    FindExpertBlock(layer.prefix, width, finder, layer);
  } else {
    FindDenseBlock(layer.prefix, width, finder, layer);
  }
}

}  // namespace spillway
