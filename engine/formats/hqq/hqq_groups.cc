#include "engine/formats/hqq/hqq_groups.h"

#include <numeric>

#include "engine/formats/repacking.h"

namespace spillway {
namespace {

const Tensor* FloatsOfAnyShape(const ImportSite& site, const std::string& suffix) {
  const Tensor* tensor = site.Peek(suffix);
  return site.lookup.Floats(site.Name(suffix), tensor == nullptr ? TensorShape() : tensor->shape);
}

std::optional<HqqValues> FindQuantizedValues(const ImportSite& site, std::string_view kind) {
  const std::string name = site.Name(fmt::format("meta.{}_q", kind));
  const Tensor* codes = site.lookup.Take(name);
  const Tensor* scales = FloatsOfAnyShape(site, fmt::format("meta.meta_{}.scale", kind));
  if (codes == nullptr || scales == nullptr) return std::nullopt;
  const Tensor* zeros =
      site.lookup.Floats(site.Name(fmt::format("meta.meta_{}.zero", kind)), scales->shape);
  if (zeros == nullptr) return std::nullopt;
  const bool has_groups = CountElements(*scales) == 1 ||
                          scales->shape == TensorShape{1, codes->MatrixSize(1)} ||
                          scales->shape == TensorShape{codes->MatrixSize(0), 1};
  if (codes->type != "U8" || scales->bytes == 0 || !has_groups) {
    return site.Refuse("{} is not 8-bit codes for {} scales; quantize the model again", name,
                       FormatShape(scales->shape));
  }
  return HqqValues{*codes, HqqValues::Quantized{*scales, *zeros}};
}

}  // namespace

absl::StatusOr<std::vector<float>> HqqValues::Read(BufferPool* pool) const {
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor tensor, values.CopiedInto(pool));
  if (!quantized) return tensor.Floats();
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor stored_scales, quantized->scales.CopiedInto(pool));
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor stored_zeros, quantized->zeros.CopiedInto(pool));
  const std::vector<float> scales = stored_scales.Floats();
  const std::vector<float> zeros = stored_zeros.Floats();
  const auto* bytes = reinterpret_cast<const uint8_t*>(tensor.data.get());
  std::vector<float> result(bytes, bytes + tensor.bytes);

  const bool by_column = stored_scales.MatrixSize(1) > 1;
  const size_t columns = by_column ? scales.size() : result.size() / scales.size();
  for (size_t row = 0; row * columns < result.size(); ++row) {
    float* run = &result[row * columns];
    if (by_column) {
      for (size_t i = 0; i < columns; ++i) run[i] = (run[i] - zeros[i]) * scales[i];
    } else {
      for (size_t i = 0; i < columns; ++i) run[i] = (run[i] - zeros[row]) * scales[row];
    }
  }
  return result;
}

std::optional<HqqValues> FindHqqValues(const ImportSite& site, std::string_view kind) {
  std::string suffix = fmt::format("meta.{}", kind);
  if (site.Peek(suffix) == nullptr) {
    if (site.lookup.AnyStartsWith(site.Name("meta."))) return FindQuantizedValues(site, kind);
    suffix = kind;
  }
  const Tensor* values = FloatsOfAnyShape(site, suffix);
  if (values == nullptr) return std::nullopt;
  return HqqValues{*values};
}

HqqGroups::HqqGroups(const MatrixSlot& slot, int64_t count, GroupAxis axis)
    : outputs_(slot.outputs),
      inputs_(slot.inputs),
      stored_size_(outputs_ * inputs_ / count),
      axis_(axis),
      size_(std::gcd(stored_size_, axis == GroupAxis::kInputs ? inputs_ : outputs_)) {}

std::vector<float> HqqGroups::Arrange(std::vector<float> values) const {
  const size_t repeats = stored_size_ / size_;
  if (repeats > 1) {
    std::vector<float> repeated(values.size() * repeats);
    for (size_t i = 0; i < repeated.size(); ++i) {
      repeated[i] = values[axis_ == GroupAxis::kInputs ? i / repeats : i % values.size()];
    }
    values = std::move(repeated);
  }
  if (axis_ == GroupAxis::kOutputs) return values;
  return ByGroup(values, outputs_, inputs_ / size_);
}

}  // namespace spillway
