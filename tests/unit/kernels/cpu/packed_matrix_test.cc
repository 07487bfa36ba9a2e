#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "kernels/cpu/cpu_device.h"
#include "tests/unit/support/random.h"

namespace spillway {
namespace {

std::vector<float> Multiply(Device& device, const Matrix& matrix, std::vector<float> inputs) {
  const auto packed = device.Upload(matrix, {}).value();
  const int rows = static_cast<int>(inputs.size()) / packed->inputs();
  const Buffer workspace = device.AllocateStaging(device.MatMulWorkspace(*packed, rows)).value();
  std::vector<float> outputs(static_cast<size_t>(rows) * packed->outputs());
  device.Run(MatMulOp{.rows = rows,
                      .matrix = packed.get(),
                      .input = {inputs.data(), DType::kF32, packed->inputs()},
                      .output = {outputs.data(), DType::kF32, packed->outputs()},
                      .workspace = workspace.get()});
  return outputs;
}

// Scales are near `magnitude`, and zero points may lie outside the codes' range.
QuantizedMatrix FillRandomly(QuantizedMatrix matrix, float magnitude, Random& random) {
  const size_t words = static_cast<size_t>(matrix.code_rows()) * matrix.outputs;
  const auto codes = AllocateShared<uint32_t>(words);
  std::generate_n(codes.get(), words, [&] { return static_cast<uint32_t>(random.Bits()); });
  matrix.codes = codes;
  const int entries =
      matrix.groups() * (matrix.axis == GroupAxis::kInputs ? matrix.outputs : matrix.inputs);
  for (int i = 0; i < entries; ++i) {
    matrix.scales.push_back(random.Between(0.5F, 1) * magnitude);
    matrix.zeros.push_back(std::ldexp(random.Between(-0.5F, 1.5F), matrix.bits));
  }
  return matrix;
}

// Multiplying by the identity reads every weight back.
void ExpectWeightsSurvive(Device& device, const Matrix& matrix, double tolerance) {
  const size_t inputs = InputsOf(matrix);
  const int outputs = OutputsOf(matrix);
  std::vector<float> identity(inputs * inputs);
  for (size_t k = 0; k < inputs; ++k) identity[k * inputs + k] = 1;
  const std::vector<float> transposed = Multiply(device, matrix, identity);
  std::vector<float> row(inputs);
  for (int n = 0; n < outputs; ++n) {
    DecodeRow(matrix, n, row.data());
    for (size_t k = 0; k < inputs; ++k) {
      ASSERT_NEAR(transposed[k * outputs + n], row[k], tolerance) << n << ", " << k;
    }
  }
}

TEST(PackedMatrixTest, KeepsEveryWeightOfRandomFormats) {
  for (const InstructionSet set :
       {InstructionSet::kPortable, InstructionSet::kAvx2, InstructionSet::kAvx512Vnni}) {
    for (int seed = 0; seed < 300; ++seed) {
      const auto device = OpenCpuDevice({1, set, seed % 2 == 0 ? 0 : SIZE_MAX});
      if (!device.ok()) break;
      SCOPED_TRACE(fmt::format("{}, seed {}", (*device)->info().kernels, seed));
      Random random(seed);
      QuantizedMatrix shape{1 + random.Below(80), 1 + random.Below(150), 1 + random.Below(8)};
      shape.group_size = random.Below(2) == 0 ? 16 * (1 + random.Below(8)) : 1 + random.Below(160);
      if (seed % 3 == 1) shape.input_order = random.Permutation(shape.inputs);
      if (seed % 6 == 2) shape.axis = GroupAxis::kOutputs;
      if (seed % 12 == 2) {
        shape.group_size = 16 << random.Below(2);
        shape.outputs = shape.group_size * (1 + random.Below(5));
      }
      const float magnitude = std::ldexp(1.0F, random.Below(60) - 40);
      // The scale and the offset are each rounded to float16: at most a fifth of one code's step.
      ExpectWeightsSurvive(**device, FillRandomly(shape, magnitude, random),
                           std::ldexp(1.6 * magnitude, shape.bits - 11));
      const auto held =
          (*device)->Upload(FillRandomly(shape, 1, random), {.input_is_ordered = true});
      EXPECT_EQ(CpuMatrixBytes(shape, set), held.value()->bytes());
    }
  }
}

TEST(PackedMatrixTest, KeepsFloatsBeyondFloat16) {
  const auto device = OpenCpuDevice({.threads = 1}).value();
  ExpectWeightsSurvive(*device, MakeDense(2, 2, DType::kF32, {1, 0x1p20F, -3, 0.5F}), 0);
}

TEST(PackedMatrixTest, AddsOnlyTwoHalvesToEachGroup) {
  const auto device = OpenCpuDevice({.threads = 1}).value();
  Random random(1);
  for (const int bits : {1, 2, 3, 4, 8}) {
    for (const GroupAxis axis : {GroupAxis::kInputs, GroupAxis::kOutputs}) {
      for (const int group : {16, 64}) {
        const Matrix matrix = FillRandomly({128, 640, bits, group, axis}, 1, random);
        EXPECT_EQ(device->Upload(matrix, {}).value()->bytes(),
                  128U * 640 / group * (group * bits / 8 + 4));
      }
    }
  }
}

// In one 8-bit block with an outlier, ordinary inputs would lose most of their precision.
TEST(PackedMatrixTest, OutliersLeaveOtherInputsTheirPrecision) {
  constexpr int kInputs = 320;
  const auto device = OpenCpuDevice({.threads = 1, .min_weights_for_byte_inputs = 0}).value();
  for (const int bits : {1, 2, 3, 4, 8}) {
    Random random(bits);
    QuantizedMatrix shape{.outputs = 40, .inputs = kInputs, .bits = bits, .group_size = 96};
    shape.input_order = random.Permutation(kInputs);
    const Matrix matrix = FillRandomly(shape, std::ldexp(1.0F, -bits), random);
    std::vector<float> inputs = random.Normals(size_t{9} * kInputs);
    for (size_t i = 0; i < inputs.size(); i += 67) inputs[i] = i % 2 == 0 ? 80 : -80;
    const std::vector<float> outputs = Multiply(*device, matrix, inputs);
    std::vector<float> weights(kInputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      DecodeRow(matrix, static_cast<int>(i % 40), weights.data());
      const double expected =
          std::inner_product(weights.begin(), weights.end(), &inputs[i / 40 * kInputs], 0.0);
      // Six deviations of 320 roundings to steps of 3.5 / 127, with weights of about 0.5.
      EXPECT_NEAR(outputs[i], expected, 6 * std::sqrt(kInputs / 12.0) * 3.5 / 127 * 0.5);
    }
  }
}

// Rounding to integers must not hide a broken row from the check on its logits.
TEST(PackedMatrixTest, NonFiniteInputsSpoilOnlyTheirOwnRow) {
  const auto device = OpenCpuDevice({.threads = 1, .min_weights_for_byte_inputs = 0}).value();
  Random random(1);
  std::vector<float> inputs = random.Normals(size_t{3} * 64);
  inputs[5] = std::numeric_limits<float>::quiet_NaN();
  inputs.back() = std::numeric_limits<float>::infinity();
  for (const QuantizedMatrix& shape : {QuantizedMatrix{32, 64, 4, 32},
                                       {32, 64, 2, 32},
                                       {32, 64, 3, 16},
                                       {32, 64, 2, 16, GroupAxis::kOutputs}}) {
    const std::vector<float> outputs = Multiply(*device, FillRandomly(shape, 1, random), inputs);
    for (size_t i = 0; i < outputs.size(); ++i)
      EXPECT_EQ(std::isfinite(outputs[i]), i / 32 == 1) << i;
  }
}

}  // namespace
}  // namespace spillway
