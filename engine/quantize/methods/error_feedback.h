#pragma once

#include <vector>

#include "engine/quantize/methods/methods.h"
#include "kernels/api/solver.h"

namespace spillway {

// How GPTQ passes each input's rounding error on to the later ones. With the damped Hessian written
// as M D M^T, where M is upper triangular with a unit diagonal, input k is to be rounded from
//   w[k] + the sum over j < k of M[j][k] * (w[j] - rounded w[j]).
// That equals the paper's updates (Chee et al., 2023, call it LDLQ), and needs no inverse.
struct ErrorFeedback {
  std::vector<int32_t> input_order;  // empty for the original one
  double damping = 0;
  Plane matrix;  // M, above the diagonal
  Buffer memory;
};

absl::StatusOr<ErrorFeedback> FactorHessian(Device& device, const InputStatistics::Sums& sums,
                                            const GptqSettings& settings);

}  // namespace spillway
