// Layouts that have no importer. Some share tensor names with one that has, so they are ruled
// out first.

#include <array>

#include "engine/formats/importers.h"

namespace spillway {
namespace {

struct TellingTensor {
  std::string_view suffix;
  std::string_view layout;
};

constexpr std::array kTellingTensors = {
    TellingTensor{"weight_packed", "compressed-tensors"},
    TellingTensor{"weight_scale", "FP8, FP4 or INT8 with weight_scale"},
    TellingTensor{"weight_scale_inv", "block-scaled FP8"},
    TellingTensor{"W_q", "saved HQQ"},
    TellingTensor{"weight.absmax", "bitsandbytes 4-bit"},
    TellingTensor{"SCB", "bitsandbytes 8-bit"},
    TellingTensor{"B", "Marlin"},
    TellingTensor{"q_weight", "EXL2"},
    TellingTensor{"trellis", "EXL3"},
    TellingTensor{"codebooks", "AQLM"},
    TellingTensor{"biases", "MLX"},
    TellingTensor{"zeros", "early GPTQ with floating-point zeros"},
};

}  // namespace

std::optional<std::string> NameForeignLayout(const ImportSite& site) {
  for (const TellingTensor& telling : kTellingTensors) {
    if (site.Peek(telling.suffix) != nullptr) return std::string(telling.layout);
  }
  const Tensor* weight = site.Peek("weight");
  if (weight != nullptr && weight->FloatType()) return std::nullopt;
  if (!site.config.foreign_layout.empty() && !site.members.empty()) {
    return site.config.foreign_layout;
  }
  const Tensor* packed = site.Peek("qweight");
  if (packed == nullptr || site.Peek("scales") == nullptr) return std::nullopt;
  const int outputs = site.slot.outputs;
  const int inputs = site.slot.inputs;
  if (site.SizeOf("scales", 1) == outputs) {
    if (packed->shape == TensorShape{inputs / 16, int64_t{2} * outputs}) return "Marlin";
    return std::nullopt;
  }
  if (packed->shape == TensorShape{outputs, inputs / 8}) return "AWQ GEMV";
  if (packed->shape == TensorShape{inputs / 4, outputs / 2} &&
      site.SizeOf("scales", 1) == int64_t{2} * outputs) {
    return "AWQ QUICK";
  }
  return std::nullopt;
}

}  // namespace spillway
