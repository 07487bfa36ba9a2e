#include "tests/unit/kernels/ops/matmul/matmul_case.h"

#include <cmath>

#include "tests/unit/support/device_test.h"
#include "tests/unit/support/random.h"
#include "tests/unit/support/random_blocks.h"

namespace spillway {
namespace {

QuantizedMatrix RandomQuantized(const MatMulCase& test, bool exact, Random& random) {
  QuantizedMatrix matrix{test.outputs, test.inputs, test.bits, test.group_size, test.axis};
  const size_t words = static_cast<size_t>(matrix.code_rows()) * test.outputs;
  const auto codes = AllocateShared<uint32_t>(words);
  std::generate_n(codes.get(), words, [&] { return static_cast<uint32_t>(random.Bits()); });
  matrix.codes = codes;
  const int levels = 1 << test.bits;
  const auto span = static_cast<float>(levels);
  const int groups =
      matrix.groups() * (test.axis == GroupAxis::kInputs ? test.outputs : test.inputs);
  for (int group = 0; group < groups; ++group) {
    const float size = exact ? std::ldexp(0.25F, -random.Below(3)) : random.Between(0.1F, 0.3F);
    matrix.scales.push_back((random.Below(8) == 0 ? -size : size) / span);
    matrix.zeros.push_back(exact ? static_cast<float>(random.Below(levels + 1))
                                 : random.Between(0.25F, 0.75F) * span);
  }
  if (test.order != InputOrder::kNatural) matrix.input_order = random.Permutation(test.inputs);
  return matrix;
}

std::vector<float> RandomInputs(size_t rows, size_t width, Values values, DType dtype,
                                Random& random) {
  const size_t count = rows * width;
  std::vector<float> inputs = random.Normals(count, values == Values::kHuge ? 1e5F : 1);
  for (float& input : inputs) {
    if (values == Values::kExact) input = std::clamp(std::round(input), -1.0F, 1.0F);
    if (values == Values::kOutliers && random.Below(100) == 0) input *= 100;
  }
  for (size_t i = 0; values == Values::kUneven && i < count; ++i) {
    inputs[i] = std::ldexp(inputs[i], static_cast<int>(i / width % 5) * 15 - 30);
  }
  std::vector<std::byte> rounded(count * SizeOf(dtype));
  FromFloats(inputs.data(), count, dtype, rounded.data());
  ToFloats(dtype, rounded.data(), count, inputs.data());
  return inputs;
}

void KeepSpreadRows(std::vector<float>& values, size_t rows, size_t kept) {
  const size_t width = values.size() / rows;
  for (size_t i = width; i < kept * width; ++i)
    values[i] = values[i / width * (rows - 1) / (kept - 1) * width + i % width];
  values.resize(kept * width);
}

double Length(std::span<const float> values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

// One matrix, on the device under test and on the oracle.
class MatMulCheck {
 public:
  MatMulCheck(Device& device, const MatMulCase& test, Values values, bool input_fits_half)
      : device_(device), test_(test), values_(values), weights_(device), oracle_weights_(Oracle()) {
    const Matrix matrix = RandomMatrix(test, values == Values::kExact, random_);
    const UploadOptions options{input_fits_half, test.order == InputOrder::kOrdered,
                                test.is_embedding};
    matrix_ = weights_.Put(matrix, options);
    oracle_matrix_ = oracle_weights_.Put(matrix, options);
    if (test.bias) bias_ = random_.Normals(test.outputs);
    std::vector<float> row(test.inputs);
    for (int output = 0; output < test.outputs; ++output) {
      DecodeRow(matrix, output, row.data());
      weight_lengths_.push_back(Length(row));
    }
  }

  void Compare(int rows, bool int8_inputs) {
    const int width = WidthOf(test_);
    inputs_ = RandomInputs(rows, test_.inputs, values_, matrix_->input_type(), random_);
    if (test_.epilogue == Epilogue::kAccumulate) {
      residual_ = random_.Normals(static_cast<size_t>(rows) * width);
    }
    std::vector<float> actual = Run(device_, matrix_, test_, rows);
    if (const int kept = test_.max_compared_rows; kept > 0 && kept < rows) {
      for (auto* values : {&actual, &inputs_, &residual_}) KeepSpreadRows(*values, rows, kept);
      rows = kept;
    }
    const std::vector<float> expected = Run(Oracle(), oracle_matrix_, test_, rows);
    const bool gated = test_.epilogue == Epilogue::kGate;
    const std::vector<float> y =
        gated ? Run(Oracle(), oracle_matrix_, {.outputs = test_.outputs}, rows) : expected;
    const std::vector<double> row_errors = RowErrors(int8_inputs);
    // No activation is steeper than this, and fast approximations are good to 2^-10.
    const double slope = test_.activation == Activation::kNone ? 1 : 1.2;
    const double approximation = test_.activation == Activation::kNone ? 0x1p-22 : 0x1p-10;
    ExpectClose(actual, expected, width, test_.output.dtype, [&](size_t i) {
      const auto error = [&](size_t n) { return row_errors[i / width] * weight_lengths_[n]; };
      // Small rows have no bias, and must keep their own precision.
      const double floor = values_ == Values::kUneven ? 0 : 4;
      if (!gated) return slope * error(i % width) + approximation * (std::abs(y[i]) + floor);
      const double gate_error = slope * error(i % width * 2) + approximation * std::abs(y[2 * i]);
      const double up_error = error(i % width * 2 + 1);
      return gate_error * (std::abs(y[2 * i + 1]) + up_error) + std::abs(y[2 * i]) * up_error;
    });
  }

 private:
  static int WidthOf(const MatMulCase& test) {
    return test.epilogue == Epilogue::kGate ? test.outputs / 2 : test.outputs;
  }

  std::vector<float> Run(Device& device, const DeviceMatrix* matrix, const MatMulCase& test,
                         int rows) {
    Harness harness(device);
    const DType input_type = matrix->input_type();
    const MatMulOp op{.rows = rows,
                      .matrix = matrix,
                      .input = {harness.Put(inputs_, input_type), input_type, matrix->inputs()},
                      .bias = harness.Put(bias_),
                      .epilogue = test.epilogue,
                      .activation = test.activation,
                      .output = harness.Output(rows, WidthOf(test), test.output, residual_),
                      .workspace = harness.Poisoned(device.MatMulWorkspace(*matrix, rows))};
    harness.Queue(test.launch, [&] { device.Run(op); });
    return harness.Get(op.output, rows, WidthOf(test));
  }

  // For each row of inputs, the error allowed in its product with weights of length 1.
  // Roundings are independent, so their errors add in quadrature.
  [[nodiscard]] std::vector<double> RowErrors(bool int8_inputs) const {
    const bool exact = values_ == Values::kExact;
    const double weight_roundoff = std::max(Roundoff(matrix_->input_type()), Roundoff(DType::kF16));
    // A quantized weight is rounded in its scale, its zero and their product, and the zero is
    // about twice the size of a weight.
    const double per_weight = exact ? 0 : weight_roundoff * (test_.dense ? 4 : 10);
    const double summation = 16 * Roundoff(DType::kF32) * std::sqrt(test_.inputs);
    std::vector<double> errors;
    for (size_t start = 0; start < inputs_.size(); start += test_.inputs) {
      const std::span row = std::span(inputs_).subspan(start, test_.inputs);
      double error = (per_weight + summation) * Length(row) / std::sqrt(test_.inputs);
      if (int8_inputs && !exact) {
        const auto [lowest, highest] = std::ranges::minmax(row);
        error += 6 * std::max(-lowest, highest) / 127 / std::sqrt(12.0);
      }
      errors.push_back(error * (test_.launch == Launch::kTwice ? 2 : 1));
    }
    return errors;
  }

  Device& device_;
  const MatMulCase& test_;
  Values values_;
  Random random_{static_cast<uint64_t>(test_.outputs * 31 + test_.inputs * 7 + test_.bits)};
  Harness weights_;
  Harness oracle_weights_;
  const DeviceMatrix* matrix_ = nullptr;
  const DeviceMatrix* oracle_matrix_ = nullptr;
  std::vector<double> weight_lengths_;
  std::vector<float> bias_;
  std::vector<float> inputs_;
  std::vector<float> residual_;
};

std::string Describe(const MatMulCase& test) {
  const std::string weights =
      test.dense ? fmt::format("dense type {}", static_cast<int>(*test.dense))
                 : fmt::format("{} bits, group {}, axis {}, order {}", test.bits, test.group_size,
                               static_cast<int>(test.axis), static_cast<int>(test.order));
  return fmt::format("N {}, K {}, {}, epilogue {}, activation {}, output type {} padded {}",
                     test.outputs, test.inputs, weights, static_cast<int>(test.epilogue),
                     static_cast<int>(test.activation), static_cast<int>(test.output.dtype),
                     test.output.padding);
}

}  // namespace

Matrix RandomMatrix(const MatMulCase& test, bool exact, Random& random) {
  if (test.block) return RandomBlockMatrix(*test.block, test.outputs, test.inputs, 0.125F, random);
  if (!test.dense) return RandomQuantized(test, exact, random);
  std::vector<float> weights = random.Normals(static_cast<size_t>(test.outputs) * test.inputs, 16);
  for (float& weight : weights) weight = (exact ? std::round(weight) : weight) / 256;
  return MakeDense(test.outputs, test.inputs, *test.dense, weights);
}

void CheckMatMul(Device& device, bool int8_inputs, const MatMulCase& test) {
  for (const Values values : test.values) {
    for (const bool fits_half : test.input_fits_half) {
      MatMulCheck check(device, test, values, fits_half);
      for (const int rows : test.rows) {
        SCOPED_TRACE(fmt::format("rows {}, {}, values {}, fits half {}, launch {}", rows,
                                 Describe(test), static_cast<int>(values), fits_half,
                                 static_cast<int>(test.launch)));
        check.Compare(rows, int8_inputs);
      }
    }
  }
}

}  // namespace spillway
