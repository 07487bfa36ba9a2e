// Recognises layouts that have no importer. Some share tensor names with a supported layout, so
// they are ruled out first.

#include <array>

#include "base/message_text.h"
#include "engine/formats/importers.h"

namespace spillway {
namespace {

struct MarkerTensor {
  std::string_view suffix;
  std::string_view layout;
};

constexpr std::array kMarkerTensors = {
    MarkerTensor{"scaled_zeros", "AWQ GEMV-fast"},
    MarkerTensor{"pre_quant_scale", "inputs scaled by a pre_quant_scale"},
    MarkerTensor{"input_quantizer._pre_quant_scale", "inputs scaled by a pre_quant_scale"},
    MarkerTensor{"svdquant_lora_a", "SVDQuant"},
    MarkerTensor{"bitmask", "sparsity with a bitmask"},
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
  if (weight != nullptr && weight->FloatType()) {
    for (const char* scales : {"weight_scale", "weight_scale_inv"}) {
      if (site.Peek(scales) != nullptr) return fmt::format("unquantized weights with {}", scales);
    }
    return std::nullopt;
  }
  // The other floats of safetensors: F8_E5M2, F6_E2M3, F4 and so on.
  if (weight != nullptr && weight->type.starts_with('F') && weight->type != "F8_E4M3") {
    return "weights of type " + Excerpt(weight->type);
  }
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
