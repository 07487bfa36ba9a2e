#include "tests/unit/engine/quantize/calibration_case.h"

#include <cmath>

#include "tests/unit/support/device_harness.h"

namespace spillway {

Doubles ValuesOf(const Matrix& matrix) {
  Doubles values;
  std::vector<float> row(InputsOf(matrix));
  for (int output = 0; output < OutputsOf(matrix); ++output) {
    DecodeRow(matrix, output, row.data());
    values.emplace_back(row.begin(), row.end());
  }
  return values;
}

DenseMatrix RandomWeights(Random& random, int outputs, int inputs, DType dtype) {
  std::vector<float> values = random.Normals(static_cast<size_t>(outputs) * inputs, 0.05F);
  for (float& value : values) value *= random.Below(50) == 0 ? 3 : 1;
  return MakeDense(outputs, inputs, dtype, values);
}

CalibrationCase::CalibrationCase(Random& random, int tokens, int width)
    : tokens(tokens),
      width(width),
      values(random.Normals(static_cast<size_t>(tokens) * width, 0.4F)) {
  constexpr int kCauses = 12;
  const std::vector<float> effects = random.Normals(kCauses * width, 0.3F);
  const std::vector<float> causes = random.Normals(kCauses * tokens);
  for (int k = 0; k < width; ++k) {
    const float size = random.Between(0.5F, 1.5F) * (random.Below(25) == 0 ? 12.0F : 1.0F);
    for (int token = 0; token < tokens; ++token) {
      float& value = values[token * width + k];
      value = size * std::inner_product(&effects[k * kCauses], &effects[k * kCauses] + kCauses,
                                        &causes[token * kCauses], value);
    }
  }
}

InputStatistics CalibrationCase::Gather(Device& device) const {
  Harness harness(device);
  InputStatistics statistics = InputStatistics::Create(device, width).value();
  float* held = harness.Put(values);
  const int first = tokens / 3;
  statistics.Add({held, DType::kF32, width}, first);
  statistics.Add({held + first * width, DType::kF32, width}, tokens - first);
  SPILLWAY_CHECK(device.InsertFence()->Wait().ok());
  return statistics;
}

Doubles CalibrationCase::Hessian() const {
  Doubles hessian(width, std::vector<double>(width));
  for (int token = 0; token < tokens; ++token) {
    const float* x = &values[token * width];
    for (int i = 0; i < width; ++i) {
      double* row = hessian[i].data();
      for (int j = 0; j < width; ++j) row[j] += static_cast<double>(x[i]) * x[j];
    }
  }
  return hessian;
}

double CalibrationCase::OutputError(const Doubles& weights, const Doubles& quantized) const {
  double signal = 0;
  double noise = 0;
  for (size_t output = 0; output < weights.size(); ++output) {
    for (int token = 0; token < tokens; ++token) {
      const float* x = &values[token * width];
      const double exact = std::inner_product(x, x + width, weights[output].data(), 0.0);
      signal += exact * exact;
      noise += std::pow(exact - std::inner_product(x, x + width, quantized[output].data(), 0.0), 2);
    }
  }
  return std::sqrt(noise / signal);
}

}  // namespace spillway
