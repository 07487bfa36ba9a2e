#include "engine/formats/stored_matrix.h"

#include <array>

#include "base/sizes.h"
#include "engine/formats/importers.h"
#include "kernels/api/tiled_matrix.h"

namespace spillway {
namespace {

struct Importer {
  bool (*recognises)(const ImportSite&);
  std::optional<StoredMatrix> (*import)(const ImportSite&);
};

// The first four have a tensor called `weight` too.
constexpr std::array kImporters = {
    Importer{LooksLikeGguf, ImportGguf},
    Importer{LooksLikeBitsandbytes, ImportBitsandbytes},
    Importer{LooksLikeGroupedBytes, ImportCompressedTensors},
    Importer{LooksLikeScaledWeight, ImportScaledWeight},
    Importer{LooksDense, ImportDense},
    Importer{LooksLikeHqq, ImportHqq},
    Importer{LooksLikeCompressedTensors, ImportCompressedTensors},
    Importer{LooksLikeEarlyGptq, ImportEarlyGptq},
    Importer{LooksLikeAwqGemv, ImportAwqGemv},
    Importer{LooksLikeAwqQuick, ImportAwqQuick},
    Importer{LooksLikeAwqGemm, ImportAwqGemm},
    Importer{LooksLikeGptq, ImportGptq},
};

}  // namespace

MatrixFormat MatrixFormat::OfBlocks(std::string name, const BlockEncoding& encoding) {
  return {.name = std::move(name),
          .bits = CeilDiv(int{encoding.bits}, encoding.code_inputs()),
          .group_size = encoding.group_inputs,
          .block = encoding};
}

std::string MatrixFormat::Description() const {
  if (dense() || block) return name;
  const std::string groups = group_size < 0 ? "per channel" : fmt::format("group {}", group_size);
  return fmt::format("{} {}-bit {}{}{}", name, bits, groups, act_order ? " act-order" : "",
                     axis == GroupAxis::kOutputs ? " axis 0" : "");
}

size_t MatrixFormat::DeviceBytes(int outputs, int inputs) const {
  const size_t weights = static_cast<size_t>(outputs) * inputs;
  if (dense()) return 2 * weights;
  if (block) return TiledMatrix{nullptr, outputs, inputs, TileEncodingOf(*block)}.bytes();
  const bool along_inputs = axis == GroupAxis::kInputs;
  const size_t runs = group_size < 0 ? 1 : CeilDiv(along_inputs ? inputs : outputs, group_size);
  const size_t groups = runs * (along_inputs ? outputs : inputs);
  return weights * bits / 8 + groups * 4;  // a 16-bit scale and zero for each group
}

std::optional<StoredMatrix> FindMatrix(const MatrixSlot& slot, const QuantizationConfig& config,
                                       TensorLookup& lookup) {
  const ImportSite site{slot, config, lookup};
  if (const std::optional<std::string> layout = NameUnsupportedLayout(site)) {
    lookup.Refuse(UnsupportedLayout(slot.module, *layout));
    return std::nullopt;
  }
  for (const Importer& importer : kImporters) {
    if (!importer.recognises(site)) continue;
    std::optional<StoredMatrix> matrix = importer.import(site);
    if (!matrix) return std::nullopt;
    return StoredMatrix{std::move(matrix->format), std::move(matrix->read), slot.module,
                        slot.outputs, slot.inputs};
  }
  return ImportDense(site);  // This reports the dense weight as missing.
}

}  // namespace spillway
