#include "engine/quantize/output/output_format.h"

#include <algorithm>

#include "base/sizes.h"
#include "engine/quantize/output/packing.h"

namespace spillway {
namespace {

std::optional<Precision> FitHqqPrecision(int outputs, int inputs, Precision wanted) {
  constexpr int64_t kGroupUnit = 8;  // the hqq package takes only multiples of this
  const int64_t weights = int64_t{outputs} * inputs;
  // Groups are overlaid in slabs, which are padded only at 3 bits.
  const int64_t slabs = wanted.bits == 3 ? 1 : 8 / wanted.bits;
  const auto fits = [&](int64_t size) { return weights % (size * slabs) == 0; };
  if (wanted.group_size == kOneGroup) return fits(inputs) ? std::optional(wanted) : std::nullopt;
  if (fits(wanted.group_size)) return wanted;
  const int64_t largest = std::min<int64_t>(wanted.group_size, weights);
  for (int64_t size = largest - largest % kGroupUnit; size > 0; size -= kGroupUnit) {
    if (fits(size)) return Precision{wanted.bits, static_cast<int>(size)};
  }
  return std::nullopt;
}

}  // namespace

const char* NameOf(OutputLayout layout) {
  if (layout == OutputLayout::kGptq) return "GPTQ";
  if (layout == OutputLayout::kGptqV2) return "GPTQ v2";
  return layout == OutputLayout::kAwqGemm ? "AWQ GEMM" : "HQQ";
}

const char* NameOf(Method method) {
  if (method == Method::kRtn) return "rtn";
  if (method == Method::kHqq) return "hqq";
  return method == Method::kGptq ? "gptq" : "awq";
}

GridRules RulesOf(const OutputFormat& format) {
  // Readers of GPTQ and AWQ hold scales in float16, and those of HQQ in the model's type.
  const bool as_bfloat = format.layout == OutputLayout::kHqq && format.model_type == DType::kBF16;
  return {.scale_type = as_bfloat ? DType::kBF16 : DType::kF16,
          .symmetric = format.symmetric,
          .min_zero = format.layout == OutputLayout::kGptq ? 1 : 0};
}

std::optional<Precision> FitPrecision(OutputLayout layout, int outputs, int inputs,
                                      Precision wanted) {
  if (layout == OutputLayout::kHqq) return FitHqqPrecision(outputs, inputs, wanted);
  const bool whole_groups = wanted.group_size == kOneGroup || inputs % wanted.group_size == 0;
  // At any width, GPTQ's producers size qweight and qzeros in whole runs of 32 values.
  const bool fits = layout == OutputLayout::kAwqGemm
                        ? wanted.bits == 4 && outputs % 8 == 0 && whole_groups
                        : outputs % 32 == 0 && inputs % 32 == 0;
  return fits ? std::optional(wanted) : std::nullopt;
}

size_t PackedBytes(const OutputFormat& format, int outputs, int inputs, Precision precision) {
  if (format.layout == OutputLayout::kHqq) {
    return HqqBytes(outputs, inputs, precision, RulesOf(format).scale_type);
  }
  const size_t groups = CeilDiv<size_t>(inputs, GroupSpan(precision, inputs));
  const size_t fields = (inputs + groups) * outputs;  // codes and zero points
  const size_t group_index = format.layout == OutputLayout::kAwqGemm ? 0 : inputs * sizeof(int32_t);
  return fields * precision.bits / 8 + groups * outputs * sizeof(uint16_t) + group_index;
}

}  // namespace spillway
