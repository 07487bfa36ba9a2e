#include "engine/formats/importers.h"

#include <cstring>

namespace spillway {
namespace {

template <typename Element>
std::vector<double> NumbersIn(const Tensor& tensor) {
  std::vector<Element> elements(tensor.bytes / sizeof(Element));
  std::memcpy(elements.data(), tensor.data.get(), tensor.bytes);
  return {elements.begin(), elements.end()};
}

}  // namespace

std::optional<Tensor> ImportSite::Read(const Tensor& tensor) const {
  absl::StatusOr<Tensor> copy = tensor.CopiedInto(slot.buffers.get());
  if (!copy.ok()) return Refuse(copy.status());
  return *std::move(copy);
}

std::vector<double> ImportSite::Setting(std::string_view suffix) const {
  constexpr size_t kLargestSetting = 64;
  const Tensor* stored = Peek(suffix);
  if (stored == nullptr) return {};
  lookup.Take(Name(suffix));
  if (stored->bytes == 0 || stored->bytes > kLargestSetting) return {};
  const std::optional<Tensor> tensor = Read(*stored);
  if (!tensor) return {};
  if (tensor->type == "I64") return NumbersIn<int64_t>(*tensor);
  if (tensor->type == "I32") return NumbersIn<int32_t>(*tensor);
  if (tensor->type == "U8" || tensor->type == "BOOL") return NumbersIn<uint8_t>(*tensor);
  if (!tensor->FloatType()) return {};
  const std::vector<float> values = tensor->Floats();
  return {values.begin(), values.end()};
}

bool ImportSite::ConfirmShape(std::string_view suffix) const {
  const std::vector<double> stated = Setting(suffix);
  const std::vector<double> wanted = {1.0 * slot.outputs, 1.0 * slot.inputs};
  if (stated.empty() || stated == wanted) return true;
  Refuse("{} says [{}, {}] instead of [{}, {}]; use the config.json of these weights", Name(suffix),
         stated.front(), stated.back(), slot.outputs, slot.inputs);
  return false;
}

std::optional<PackedTensors> PackedTensors::IfAllFound(const std::array<const Tensor*, 3>& found) {
  const auto [codes, zeros, scales] = found;
  if (codes == nullptr || zeros == nullptr || scales == nullptr) return std::nullopt;
  return PackedTensors{*codes, *zeros, *scales};
}

absl::StatusOr<PackedTensors> PackedTensors::CopiedInto(BufferPool* pool) const {
  PackedTensors copy;
  SPILLWAY_ASSIGN_OR_RETURN(copy.codes, codes.CopiedInto(pool));
  SPILLWAY_ASSIGN_OR_RETURN(copy.zeros, zeros.CopiedInto(pool));
  SPILLWAY_ASSIGN_OR_RETURN(copy.scales, scales.CopiedInto(pool));
  return copy;
}

int64_t CountElements(const Tensor& tensor) {
  return static_cast<int64_t>(tensor.bytes / ElementBytes(tensor.type).value_or(1));
}

}  // namespace spillway
