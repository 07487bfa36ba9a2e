#include "engine/quantize/pipeline/matrix_quantizer.h"

#include <algorithm>

#include "engine/quantize/pipeline/host_weights.h"

namespace spillway {

absl::Status MatrixQuantizer::Quantize(std::span<StoredLinear* const> linears,
                                       const InputStatistics* inputs,
                                       std::span<StoredLinear* const> scorers) {
  std::vector<StoredLinear*> together;
  std::vector<Unquantized> originals;
  for (StoredLinear* linear : linears) {
    SPILLWAY_ASSIGN_OR_RETURN(DenseMatrix matrix, ReadDense(linear->matrix, pool));
    const std::optional<Precision> precision = plan.PrecisionOf(*linear);
    if (!precision) {
      SPILLWAY_RETURN_IF_ERROR(results.AddDense(*linear, matrix));
      progress.Count(linear->matrix);
      continue;
    }
    Unquantized original = {std::move(matrix), *precision, RulesOf(plan.format)};
    if (inputs != nullptr && plan.format.method == Method::kGptq) {
      together.push_back(linear);
      originals.push_back(std::move(original));
      continue;
    }
    const bool clip = std::ranges::count(scorers, linear) == 0;
    absl::StatusOr<Quantized> result =
        plan.format.method == Method::kHqq ? QuantizeByHqq(device, original)
        : inputs == nullptr                ? QuantizeByRounding(device, original)
                                           : QuantizeByAwq(device, original, *inputs, clip);
    SPILLWAY_RETURN_IF_ERROR(WithModuleName(result.status(), linear->matrix.module));
    SPILLWAY_RETURN_IF_ERROR(Commit(*linear, original, *std::move(result)));
  }
  return together.empty() ? absl::OkStatus() : QuantizeTogether(together, originals, *inputs);
}

absl::Status MatrixQuantizer::QuantizeTogether(std::span<StoredLinear* const> linears,
                                               std::span<const Unquantized> originals,
                                               const InputStatistics& inputs) {
  absl::StatusOr<GptqResult> result =
      QuantizeByGptq(device, originals, inputs, {plan.format.act_order, plan.format.damping});
  std::string modules;
  for (const StoredLinear* linear : linears) {
    modules += (modules.empty() ? "" : " or ") + linear->matrix.module;
  }
  SPILLWAY_RETURN_IF_ERROR(WithModuleName(result.status(), modules));
  damped_hessians += result->damping > plan.format.damping ? 1 : 0;
  for (size_t i = 0; i < linears.size(); ++i) {
    SPILLWAY_RETURN_IF_ERROR(Commit(*linears[i], originals[i], std::move(result->matrices[i])));
  }
  return absl::OkStatus();
}

absl::Status MatrixQuantizer::Commit(StoredLinear& linear, const Unquantized& original,
                                     Quantized result) {
  ReplaceMatrix(linear.matrix, result.matrix);
  SPILLWAY_RETURN_IF_ERROR(results.AddPacked(linear, original, std::move(result)));
  progress.Count(linear.matrix);
  return progress.Report();
}

absl::Status WithModuleName(const absl::Status& status, const std::string& module) {
  if (!absl::IsInvalidArgument(status)) return status;
  return InvalidArgument("cannot quantize {}: {}; the model is damaged, so get or save it again",
                         module, MessageOf(status));
}

}  // namespace spillway
