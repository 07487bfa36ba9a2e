#include "tests/unit/kernels/ops/matmul/matmul_case.h"
#include "tests/unit/support/device_test.h"
#include "tests/unit/support/random.h"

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

INSTANTIATE_TEST_SUITE_P(, FusedNormTest, testing::ValuesIn(AllTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
