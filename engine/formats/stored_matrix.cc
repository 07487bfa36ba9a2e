#include "engine/formats/stored_matrix.h"

#include <array>

#include "engine/formats/importers.h"
#include "kernels/api/sizes.h"

namespace spillway {
namespace {

struct Importer {
  bool (*recognises)(const ImportSite&);
  std::optional<StoredMatrix> (*import)(const ImportSite&);
};

constexpr std::array kImporters = {
    Importer{LooksDense, ImportDense},
    Importer{LooksLikeAwqGemm, ImportAwqGemm},
    Importer{LooksLikeGptq, ImportGptq},
};

}  // namespace

std::string MatrixFormat::Description() const {
  if (dense()) return name;
  const std::string groups = group_size < 0 ? "per channel" : fmt::format("group {}", group_size);
  return fmt::format("{} {}-bit {}{}", name, bits, groups, act_order ? " act-order" : "");
}

size_t MatrixFormat::DeviceBytes(int outputs, int inputs) const {
  const size_t weights = static_cast<size_t>(outputs) * inputs;
  if (dense()) return 2 * weights;
  const size_t groups = group_size < 0 ? 1 : CeilDiv(inputs, group_size);
  return weights * bits / 8 + groups * outputs * 4;  // a 16-bit scale and zero for each group
}

std::optional<StoredMatrix> FindMatrix(const MatrixSlot& slot, const QuantizationConfig& config,
                                       TensorLookup& lookup) {
  const ImportSite site{slot, config, lookup};
  if (const std::optional<std::string> layout = NameForeignLayout(site)) {
    lookup.Refuse(InvalidArgument(
        "{} is in an unsupported layout, {}; use a GPTQ, AWQ GEMM or dense copy of the model",
        slot.module, *layout));
    return std::nullopt;
  }
  for (const Importer& importer : kImporters) {
    if (importer.recognises(site)) return importer.import(site);
  }
  return ImportDense(site);  // which reports the plainest tensor as missing
}

}  // namespace spillway
