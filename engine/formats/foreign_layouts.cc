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
    TellingTensor{"weight_global_scale", "NVFP4"},
    TellingTensor{"scaled_zeros", "AWQ GEMV-fast"},
    TellingTensor{"weight_scale_inv", "block-scaled FP8"},
    TellingTensor{"weight.absmax", "bitsandbytes 4-bit"},
    TellingTensor{"SCB", "bitsandbytes 8-bit"},
    TellingTensor{"B", "Marlin"},
    TellingTensor{"q_weight", "EXL2"},
    TellingTensor{"trellis", "EXL3"},
    TellingTensor{"codebooks", "AQLM"},
    TellingTensor{"biases", "MLX"},
};

}  // namespace

std::optional<std::string> NameForeignLayout(const ImportSite& site) {
  for (const TellingTensor& telling : kTellingTensors) {
    if (site.Peek(telling.suffix) != nullptr) return std::string(telling.layout);
  }
  const Tensor* weight = site.Peek("weight");
  if (weight != nullptr && site.Peek("weight_scale") != nullptr) {
    return "FP8, FP4 or INT8 with weight_scale";
  }
  if (weight != nullptr && weight->FloatType()) return std::nullopt;
  if (!site.config.unsupported_layout.empty() && !site.members.empty()) {
    return site.config.unsupported_layout;
  }
  const Tensor* packed = site.Peek("qweight");
  if (packed == nullptr) return std::nullopt;
  const int64_t outputs = site.slot.outputs;
  if (site.SizeOf("scales", 1) == outputs &&
      packed->shape == TensorShape{site.slot.inputs / 16, 2 * outputs}) {
    return "Marlin";
  }
  return std::nullopt;
}

}  // namespace spillway
