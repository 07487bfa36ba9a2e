// Recognises layouts that have no importer. Some share tensor names with a supported layout, so
// they are ruled out first.

#include <array>

#include "engine/formats/importers.h"

namespace spillway {
namespace {

struct MarkerTensor {
  std::string_view suffix;
  std::string_view layout;
};

constexpr std::array kMarkerTensors = {
    MarkerTensor{"weight_global_scale", "NVFP4"},
    MarkerTensor{"scaled_zeros", "AWQ GEMV-fast"},
    MarkerTensor{"weight_scale_inv", "block-scaled FP8"},
    MarkerTensor{"weight.absmax", "bitsandbytes 4-bit"},
    MarkerTensor{"SCB", "bitsandbytes 8-bit"},
    MarkerTensor{"B", "Marlin"},
    MarkerTensor{"q_weight", "EXL2"},
    MarkerTensor{"trellis", "EXL3"},
    MarkerTensor{"codebooks", "AQLM"},
    MarkerTensor{"biases", "MLX"},
};

}  // namespace

std::optional<std::string> NameUnsupportedLayout(const ImportSite& site) {
  for (const MarkerTensor& marker : kMarkerTensors) {
    if (site.Peek(marker.suffix) != nullptr) return std::string(marker.layout);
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
