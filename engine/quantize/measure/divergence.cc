#include "engine/quantize/measure/divergence.h"

#include <algorithm>
#include <cmath>

namespace spillway {

Divergence DivergenceBetween(std::span<const float> reference, std::span<const float> model) {
  const auto reference_top = std::ranges::max_element(reference);
  const auto model_top = std::ranges::max_element(model);
  double reference_sum = 0;
  double model_sum = 0;
  double weighted_gap = 0;
  for (size_t token = 0; token < reference.size(); ++token) {
    const float reference_logit = reference[token] - *reference_top;
    const float model_logit = model[token] - *model_top;
    const double weight = std::exp(reference_logit);
    reference_sum += weight;
    model_sum += std::exp(model_logit);
    weighted_gap += weight * (reference_logit - model_logit);
  }
  // Rounding can take nearly equal rows below zero.
  return {std::max(0.0, weighted_gap / reference_sum + std::log(model_sum / reference_sum)),
          reference_top - reference.begin() == model_top - model.begin()};
}

}  // namespace spillway
