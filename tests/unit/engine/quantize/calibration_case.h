#pragma once

#include <vector>

#include "engine/quantize/methods/methods.h"
#include "tests/unit/support/random.h"

namespace spillway {

using Doubles = std::vector<std::vector<double>>;

// [outputs][inputs]
Doubles ValuesOf(const Matrix& matrix);

// Normally distributed weights, with a few outliers.
DenseMatrix RandomWeights(Random& random, int outputs, int inputs, DType dtype = DType::kF32);

// Inputs as a model has them: correlated, and with a few channels far larger than the rest.
struct CalibrationCase {
  CalibrationCase(Random& random, int tokens, int width);

  // Adds the values in two parts.
  [[nodiscard]] InputStatistics Gather(Device& device) const;
  [[nodiscard]] Doubles Hessian() const;
  // |(W - Q) x| / |W x|
  [[nodiscard]] double OutputError(const Doubles& weights, const Doubles& quantized) const;

  int tokens;
  int width;
  std::vector<float> values;  // [tokens][width]
};

}  // namespace spillway
