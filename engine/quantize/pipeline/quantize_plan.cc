#include "engine/quantize/pipeline/quantize_plan.h"

#include <numeric>

#include "base/message_text.h"

namespace spillway {
namespace {

// The greatest common divisors of the matrices' input widths; 0 where there is no such matrix.
struct CommonWidths {
  int layers = 0;
  int experts = 0;
};

CommonWidths FindCommonWidths(const SourceParts& source) {
  CommonWidths widths;
  for (const StoredLayer& layer : source.layers) {
    ForEachLinear(layer, [&](const StoredLinear& linear) {
      if (linear.use == MatrixUse::kSensitive) return;
      int& width = linear.use == MatrixUse::kRoutedExpert ? widths.experts : widths.layers;
      width = std::gcd(width, linear.matrix.inputs);
    });
  }
  return widths;
}

int UsualGroupSize(Method method, int common_width) {
  int size = method == Method::kHqq ? 64 : 128;
  while (size > 32 && common_width % size != 0) size /= 2;
  return size;
}

OutputFormat ChooseFormat(const CommonWidths& widths, const QuantizeOptions& options) {
  const int group_size = options.group_size.value_or(
      UsualGroupSize(options.method, std::gcd(widths.layers, widths.experts)));
  OutputFormat format = {.method = options.method,
                         .layers = {options.bits, group_size},
                         .experts = {options.bits, group_size},
                         .act_order = options.act_order,
                         .damping = options.damping};
  if (widths.experts > 0) {
    format.experts = {options.expert_bits.value_or(options.bits),
                      options.expert_group_size.value_or(group_size)};
  }
  if (options.method == Method::kHqq) {
    format.layout = OutputLayout::kHqq;
  } else if (options.method == Method::kAwq) {
    const bool whole_groups =
        group_size == kOneGroup || std::gcd(widths.layers, widths.experts) % group_size == 0;
    const bool fits = options.bits == 4 && format.experts == format.layers && whole_groups;
    format.layout = fits ? OutputLayout::kAwqGemm : OutputLayout::kGptqV2;
  } else {
    // GPTQ v1 cannot store a zero point of 0, which costs much accuracy below 4 bits.
    const bool coarse = std::min(format.layers.bits, format.experts.bits) < 4;
    format.symmetric = options.symmetric.value_or(!coarse);
    format.layout = coarse && !format.symmetric ? OutputLayout::kGptqV2 : OutputLayout::kGptq;
  }
  return format;
}

}  // namespace

std::optional<Precision> QuantizePlan::PrecisionOf(const StoredLinear& linear) const {
  if (linear.use == MatrixUse::kSensitive) return std::nullopt;
  return FitPrecision(format.layout, linear.matrix.outputs, linear.matrix.inputs,
                      linear.use == MatrixUse::kRoutedExpert ? format.experts : format.layers);
}

absl::StatusOr<QuantizePlan> PlanQuantizing(const SourceParts& source, DType source_type,
                                            const QuantizeOptions& options) {
  QuantizePlan plan = {.format = ChooseFormat(FindCommonWidths(source), options),
                       .narrows_floats = source_type == DType::kF32};
  plan.format.model_type = plan.narrows_floats ? DType::kF16 : source_type;
  const char* layout = NameOf(plan.format.layout);
  bool packs_any = false;
  std::vector<std::string> unpackable;
  const auto count = [&](const StoredLinear& linear) {
    const StoredMatrix& matrix = linear.matrix;
    const size_t weights = static_cast<size_t>(matrix.outputs) * matrix.inputs;
    const std::optional<Precision> precision = plan.PrecisionOf(linear);
    plan.layer_weights += weights;
    plan.bytes += precision ? PackedBytes(plan.format, matrix.outputs, matrix.inputs, *precision)
                            : weights * SizeOf(plan.format.model_type);
    packs_any |= precision.has_value();
    if (precision || linear.use == MatrixUse::kSensitive) return;
    unpackable.push_back(
        fmt::format("{} is {} by {}", matrix.module, matrix.outputs, matrix.inputs));
  };
  for (const StoredLayer& layer : source.layers) ForEachLinear(layer, count);
  if (source.quantized_head) count(*source.quantized_head);
  if (const std::optional<StoredMatrix>& table = source.quantized_embedding) {
    plan.bytes += SizeOf(plan.format.model_type) * table->outputs * table->inputs;
  }
  for (const auto& [name, tensor] : source.copied) {
    plan.bytes += plan.narrows_floats && tensor.type == "F32" ? tensor.bytes / 2 : tensor.bytes;
  }

  const char* remedy =
      options.method == Method::kHqq ? "try --group-size 8" : "--method hqq takes more shapes";
  if (!packs_any) {
    return InvalidArgument("the {} layout can hold none of this model's matrices ({}); {}", layout,
                           unpackable.at(0), remedy);
  }
  if (!unpackable.empty()) {
    plan.warnings.push_back(
        fmt::format("the {} layout cannot hold {} of the matrices, which stay dense ({}); {}",
                    layout, unpackable.size(), unpackable[0], remedy));
  }
  if (options.method == Method::kAwq && options.bits == 4 &&
      plan.format.layout != OutputLayout::kAwqGemm) {
    plan.warnings.push_back(fmt::format(
        "writing the {} layout, since AWQ's takes only one setting, with groups that divide every "
        "matrix",
        layout));
  }
  const auto is_odd = [](Precision each) {
    return each.group_size > 0 && each.group_size % 8 != 0;
  };
  if (options.method == Method::kHqq &&
      (is_odd(plan.format.layers) || is_odd(plan.format.experts))) {
    plan.warnings.emplace_back(
        "the hqq package takes only groups that are multiples of 8, so transformers may refuse the "
        "result");
  }
  if (!source.left_out.empty()) {
    plan.warnings.push_back(
        fmt::format("leaving out {}, quantized in the old format and no part of the text model",
                    ListExamples(source.left_out)));
  }
  return plan;
}

}  // namespace spillway
