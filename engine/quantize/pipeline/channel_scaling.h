#pragma once

// AWQ multiplies a matrix's input channels by factors, and divides whatever produces those inputs
// by the same factors. The model's function is unchanged, but its weights round better.

#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "engine/quantize/methods/methods.h"
#include "engine/quantize/pipeline/quantize_plan.h"
#include "engine/weights/stored_model.h"

namespace spillway {

struct ChannelScaler {
  // Finds factors that suit `readers`, and divides the norm and the statistics by them. Every
  // matrix that reads the norm must then be given the result through ScaleInputs.
  [[nodiscard]] absl::StatusOr<std::vector<float>> ScaleNorm(StoredVector& norm,
                                                             std::span<StoredLinear* const> readers,
                                                             InputStatistics& inputs) const;
  // Multiplies the matrix's input channels by `factors` whenever it is read.
  void ScaleInputs(StoredMatrix& matrix, const std::vector<float>& factors) const;

  // Finds and applies factors for the input of the block's output matrix, if a matrix or a norm
  // produces that input.
  [[nodiscard]] absl::Status ScaleInner(const StoredBlock& block, InputStatistics& inner) const;

  Device& device;
  const QuantizePlan& plan;
  ThreadPool& pool;

 private:
  void DivideOutputs(StoredLinear& linear, std::vector<float> divisors) const;
  [[nodiscard]] absl::StatusOr<std::vector<float>> Search(std::span<StoredLinear* const> readers,
                                                          const InputStatistics& inputs,
                                                          std::span<const int> ties) const;
  void Scale(StoredMatrix& matrix, std::vector<float> by_output, std::vector<float> by_input) const;
};

}  // namespace spillway
