#include "engine/quantize/pipeline/source_parts.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace spillway {
namespace {

// The tensors whose names start with `prefix`, which ends in a dot.
auto TensorsUnder(auto& tensors, std::string prefix) {
  const auto first = tensors.lower_bound(prefix);
  ++prefix.back();
  return std::ranges::subrange(first, tensors.lower_bound(prefix));
}

void EraseModule(TensorMap& tensors, const std::string& module) {
  const auto members = TensorsUnder(tensors, module + ".");
  tensors.erase(members.begin(), members.end());
}

std::string ParentOf(const std::string& module) { return module.substr(0, module.rfind('.')); }

void SplitFusedQkv(StoredLayer& layer, const Architecture& architecture) {
  const ModuleNames& names = architecture.names;
  if (layer.mixer.inputs.size() != 1 || !names.fused_qkv.empty()) return;
  const StoredLinear fused = layer.mixer.inputs[0];
  int first = 0;
  layer.mixer.inputs.clear();
  const auto add = [&](std::string_view role, const std::string& name, int outputs) {
    StoredLinear& part = layer.mixer.inputs.emplace_back(SliceLinear(fused, first, outputs));
    part.role = role;
    part.matrix.module = layer.prefix + name;
    first += outputs;
  };
  add("query", names.query, fused.fused_outputs[0]);
  add("key", names.key, fused.fused_outputs[1]);
  add("value", names.value, fused.fused_outputs[2]);
}

// Returns the outermost modules that hold only tensors outside the text model.
std::set<std::string> UnusedModules(const StoredCheckpoint& checkpoint) {
  const std::set<std::string> foreign(checkpoint.foreign.begin(), checkpoint.foreign.end());
  std::set<std::string> modules;
  for (const std::string& name : foreign) {
    for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
      const std::string module = name.substr(0, dot);
      if (!modules.contains(module) &&
          !std::ranges::all_of(TensorsUnder(checkpoint.tensors, module + "."),
                               [&](const auto& entry) { return foreign.contains(entry.first); })) {
        continue;
      }
      modules.insert(module);
      break;
    }
  }
  return modules;
}

void ClassifyUnusedModules(const StoredCheckpoint& checkpoint, SourceParts& parts) {
  const bool quantized = !std::ranges::all_of(checkpoint.model.formats, &MatrixFormat::dense);
  for (const std::string& module : UnusedModules(checkpoint)) {
    bool has_matrix = false;
    bool has_codes = false;
    for (const auto& [name, tensor] : TensorsUnder(checkpoint.tensors, module + ".")) {
      has_matrix |= tensor.shape.size() >= 2;
      has_codes |= quantized && tensor.shape.size() >= 2 && !tensor.FloatType();
    }
    if (has_codes) {
      EraseModule(parts.copied, module);
      parts.left_out.push_back(module);
    } else if (has_matrix) {
      parts.dense_modules.push_back(module);
    }
  }
}

}  // namespace

SourceParts ClassifySource(const StoredCheckpoint& checkpoint) {
  const StoredModel& model = checkpoint.model;
  const ModuleNames& names = checkpoint.architecture.names;
  SourceParts parts = {.layers = model.layers, .copied = checkpoint.tensors};
  for (const auto& [name, tensor] : checkpoint.tensors) parts.bytes += tensor.bytes;
  for (StoredLayer& layer : parts.layers) {
    for (const StoredLinear* linear : LinearsOf(layer)) {
      EraseModule(parts.copied, linear->matrix.module);
    }
    // This also erases fused experts.
    if (!layer.experts.empty()) {
      const std::string experts = ParentOf(ParentOf(layer.experts[0].up.module));
      EraseModule(parts.copied, experts);
      for (const std::string& stacked : {names.stacked_gate_up, names.stacked_down}) {
        if (!stacked.empty()) EraseModule(parts.copied, ParentOf(experts) + "." + stacked);
      }
    }
    SplitFusedQkv(layer, checkpoint.architecture);
  }
  // The importer has already folded these scales into the matrices.
  std::erase_if(parts.copied,
                [](const auto& entry) { return entry.first.ends_with(".act.scales"); });
  if (model.head && !model.head->matrix.format.dense()) {
    parts.quantized_head = model.head;
    EraseModule(parts.copied, model.head->matrix.module);
  } else {
    parts.dense_modules.push_back(names.head);
  }
  if (!model.embedding.format.dense()) {
    parts.quantized_embedding = model.embedding;
    EraseModule(parts.copied, model.embedding.module);
  }
  ClassifyUnusedModules(checkpoint, parts);
  return parts;
}

size_t SourceBytes(const StoredCheckpoint& checkpoint, const StoredLinear& linear) {
  const StoredMatrix& matrix = linear.matrix;
  size_t bytes = 0;
  for (const auto& [name, tensor] : TensorsUnder(checkpoint.tensors, matrix.module + ".")) {
    bytes += tensor.bytes;
  }
  // A matrix that is a slice of a fused tensor has no tensors of its own.
  return bytes > 0 ? bytes : matrix.format.DeviceBytes(matrix.outputs, matrix.inputs);
}

}  // namespace spillway
