#include <array>

#include "engine/formats/block_types.h"
#include "tests/unit/kernels/ops/matmul/matmul_case.h"
#include "tests/unit/support/device_test.h"
#include "tests/unit/support/random.h"
#include "tests/unit/support/random_blocks.h"

namespace spillway {
namespace {

class FusedNormTest : public DeviceTest {
 protected:
  // The norm's output must be the oracle's, and the matmul exactly what it is when run alone on
  // that output.
  void Check(const MatMulCase& test, bool ordered, NormKind kind = NormKind::kRms) {
    Random random(test.inputs);
    Harness harness(device());
    const Matrix weights = RandomMatrix(test, false, random);
    for (const bool fits_half : test.input_fits_half) {
      const DeviceMatrix* matrix = harness.Put(weights, {.input_fits_half = fits_half});
      for (const int rows : test.rows) {
        SCOPED_TRACE(fmt::format("{} rows of {} to {}, {} bits, ordered {}, fits half {}", rows,
                                 test.inputs, test.outputs, test.bits, ordered, fits_half));
        const auto norm_on = [&](Harness& owner, DType dtype) {
          Random values(rows);
          const std::vector<int32_t> order = values.Permutation(ordered ? test.inputs : 0);
          std::vector<int32_t> places(order.size());
          for (size_t place = 0; place < order.size(); ++place)
            places[order[place]] = static_cast<int32_t>(place);
          return NormOp{.rows = rows,
                        .width = test.inputs,
                        .kind = kind,
                        .epsilon = 0.01F,
                        .input = owner.Put(values.Normals(size_t{3} * test.inputs)),
                        .weight = owner.Put(values.Normals(test.inputs)),
                        .source_rows = owner.Put(std::vector<int32_t>{2, 0}),
                        .output_order = owner.Put(order),
                        .output_places = owner.Put(places),
                        .output = owner.Output(rows, test.inputs, {dtype})};
        };
        const NormOp norm = norm_on(harness, matrix->input_type());
        MatMulOp matmul = {.rows = rows,
                           .matrix = matrix,
                           .input = norm.output,
                           .output = harness.Output(rows, test.outputs, {}),
                           .workspace = harness.Poisoned(device().MatMulWorkspace(*matrix, rows))};
        harness.Queue(test.launch, [&] { device().RunPair(norm, matmul); });
        const std::vector<float> paired = harness.Get(matmul.output, rows, test.outputs);
        matmul.output = harness.Output(rows, test.outputs, {});
        harness.Queue(Launch::kOnce, [&] { device().Run(matmul); });
        EXPECT_EQ(paired, harness.Get(matmul.output, rows, test.outputs));

        Harness oracle(Oracle());
        const NormOp expected = norm_on(oracle, DType::kF32);
        oracle.Queue(Launch::kOnce, [&] { Oracle().Run(expected); });
        // A few roundings of values up to 12.
        ExpectClose(harness.Get(norm.output, rows, test.inputs),
                    oracle.Get(expected.output, rows, test.inputs), test.inputs, norm.output.dtype,
                    [](size_t) { return 256 * Roundoff(DType::kF32); });
      }
    }
  }
};

TEST_P(FusedNormTest, TakesEveryWidth) {
  for (const int inputs : {8, 100, 200, 3584, 5120, 12000, 17000}) {
    for (const bool ordered : {false, true})
      Check({.rows = {1, 2}, .outputs = 72, .inputs = inputs}, ordered);
  }
}

TEST_P(FusedNormTest, TakesEveryKindOfWeightAndNorm) {
  Check({.rows = {1}, .outputs = 9000, .bits = 8, .launch = Launch::kRecorded}, false);
  Check({.rows = {1}, .outputs = 8, .inputs = 4096, .dense = DType::kF16}, false);
  Check({.rows = {1}, .order = InputOrder::kGathered}, false);
  Check({.rows = {1}, .axis = GroupAxis::kOutputs}, true);
  Check({.rows = {1}}, true, NormKind::kLayer);
}

// Each round adds to the norms' input, so a pair that started too early would give another result.
TEST_P(FusedNormTest, GivesTheSameSideBySideAsInTurn) {
  constexpr int kInputs = 2048;
  constexpr std::array kOutputs = {kInputs, 64, 192};
  constexpr int kWidth = kOutputs[0] + kOutputs[1] + kOutputs[2];
  Random random(1);
  Harness harness(device());
  const std::array types = {BlockTypeNamed("IQ2_S"), BlockTypeNamed("Q4_K"),
                            BlockTypeNamed("Q6_K")};
  std::vector<const DeviceMatrix*> parts;
  size_t workspace_bytes = 0;
  for (size_t i = 0; i < types.size(); ++i) {
    parts.push_back(
        harness.Put(RandomBlockMatrix(types[i], kOutputs[i], kInputs, 0.125F, random), {}));
    workspace_bytes = std::max(workspace_bytes, device().MatMulWorkspace(*parts[i], 1));
  }
  const std::vector<float> start = random.Normals(kInputs);
  const auto project = [&](bool side_by_side) {
    const Rows residual = harness.Output(1, kInputs, {}, start);
    const Rows output = harness.Output(1, kWidth, {});
    const NormOp norm = {.rows = 1,
                         .width = kInputs,
                         .input = static_cast<const float*>(residual.data),
                         .weight = harness.Put(start),
                         .output = harness.Output(1, kInputs, {parts[0]->input_type()})};
    const MatMulOp matmul = {
        .rows = 1, .input = norm.output, .workspace = harness.Poisoned(workspace_bytes)};
    harness.Queue(Launch::kRecorded, [&] {
      for (int round = 0; round < (on_cpu() ? 1 : 20); ++round) {
        MatMulOp add = matmul;
        add.matrix = parts[0];
        add.epilogue = Epilogue::kAccumulate;
        add.output = residual;
        device().Run(norm);
        device().Run(add);
        MatMulOp part = matmul;
        part.output = output;
        for (const DeviceMatrix* matrix : parts) {
          part.matrix = matrix;
          part.leads_side_by_side = side_by_side && matrix != parts.back();
          device().RunPair(norm, part);
          part.output.data = static_cast<float*>(part.output.data) + matrix->outputs();
        }
      }
    });
    return harness.Get(output, 1, kWidth);
  };
  EXPECT_EQ(project(true), project(false));
}

INSTANTIATE_TEST_SUITE_P(, FusedNormTest, testing::ValuesIn(AllTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
