#include <cmath>

#include "tests/unit/support/device_harness.h"
#include "tests/unit/support/device_test.h"
#include "tests/unit/support/random.h"

namespace spillway {
namespace {

constexpr std::array kRowLayouts = {
    OutputRowsLayout{DType::kF32, 0}, OutputRowsLayout{DType::kF32, 3},
    OutputRowsLayout{DType::kF16, 0}, OutputRowsLayout{DType::kBF16, 8}};

class RowOpsTest : public DeviceTest {};

std::vector<float> RunEmbed(Device& device, DType dtype, int width, bool with_positions) {
  constexpr int kVocabulary = 301;
  constexpr int kPositions = 40;
  Random random(width);
  Harness harness(device);
  const auto put_table = [&](int rows) {
    // Seven significant bits, which both 16-bit types hold.
    std::vector<float> values = random.Normals(static_cast<size_t>(rows) * width, 32);
    for (float& value : values) value = std::round(value) / 64;
    return harness.Put(MakeDense(rows, width, dtype, values),
                       {.input_fits_half = with_positions, .is_embedding = true});
  };
  const std::vector<int32_t> tokens = {0, kVocabulary - 1, ~2, 17, 17, ~0, 160};
  const EmbedOp op{
      .rows = static_cast<int>(tokens.size()),
      .table = put_table(kVocabulary),
      .position_table = with_positions ? put_table(kPositions) : nullptr,
      .tokens = harness.Put(tokens),
      .slot_tokens = harness.Put(std::vector<int32_t>{33, 5, 299}),
      .positions = harness.Put(std::vector<int32_t>{0, 1, 2, kPositions - 1, 20, 0, 7}),
      .output = static_cast<float*>(harness.Poisoned(tokens.size() * width * sizeof(float))),
      .scale = width == 100 ? 12.0F : 1.0F};
  device.Run(op);
  return harness.Get(op.output, tokens.size() * width);
}

TEST_P(RowOpsTest, EmbedsTokensAndPositions) {
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    for (const int width : {7, 100, 576}) {
      for (const bool with_positions : {false, true}) {
        SCOPED_TRACE(fmt::format("type {}, width {}", static_cast<int>(dtype), width));
        ExpectClose(RunEmbed(device(), dtype, width, with_positions),
                    RunEmbed(Oracle(), dtype, width, with_positions), width, DType::kF32,
                    [](size_t) { return 0; });
      }
    }
  }
}

struct NormCase {
  NormKind kind;
  int width;
  bool with_options;
  OutputRowsLayout layout;
};

// Row r has the deviation 100^(r % 4 - 1): epsilon matters in the first, and the last is beyond
// float16. Each has a mean of 30 deviations, which a careless variance loses to cancellation.
std::vector<float> RunNorm(Device& device, const NormCase& test) {
  constexpr int kSourceRows = 37;
  Random random(test.width);
  Harness harness(device);
  std::vector<float> input = random.Normals(static_cast<size_t>(kSourceRows) * test.width);
  for (size_t i = 0; i < input.size(); ++i) {
    const float mean = test.kind == NormKind::kLayer ? 30 : 0;
    input[i] = (input[i] + mean) * std::array{0.01F, 1.0F, 100.0F, 1e5F}.at(i / test.width % 4);
  }
  const std::vector<int32_t> source_rows = {36, 2, 2, 0, 19};
  const int rows = test.with_options ? static_cast<int>(source_rows.size()) : kSourceRows;
  NormOp op{.rows = rows,
            .width = test.width,
            .kind = test.kind,
            .epsilon = 1e-5F,
            .input = harness.Put(input),
            .weight = harness.Put(random.Normals(test.width)),
            .output = harness.Output(rows, test.width, test.layout)};
  if (test.with_options) {
    op.bias = harness.Put(random.Normals(test.width));
    op.source_rows = harness.Put(source_rows);
    op.output_order = harness.Put(random.Permutation(test.width));
  }
  harness.Queue(test.with_options ? Launch::kRecorded : Launch::kOnce, [&] { device.Run(op); });
  return harness.Get(op.output, rows, test.width);
}

TEST_P(RowOpsTest, Normalises) {
  for (const NormKind kind : {NormKind::kRms, NormKind::kLayer}) {
    for (const int width : {7, 100, 576, 3584, 8200}) {
      for (size_t variant = 0; variant < 2 * kRowLayouts.size(); ++variant) {
        SCOPED_TRACE(
            fmt::format("kind {}, width {}, variant {}", static_cast<int>(kind), width, variant));
        const NormCase test{kind, width, variant % 2 == 1, kRowLayouts.at(variant / 2)};
        // A sum's rounding, times the size of what is summed and of the weights.
        const double error = 16 * Roundoff(DType::kF32) * (kind == NormKind::kLayer ? 30 : 3.5) * 7;
        ExpectClose(RunNorm(device(), test), RunNorm(Oracle(), test), width, test.layout.dtype,
                    [&](size_t) { return error; });
      }
    }
  }
}

TEST_P(RowOpsTest, Gates) {
  constexpr int kRows = 5;
  for (const Activation activation : {Activation::kNone, Activation::kSilu, Activation::kGeluTanh,
                                      Activation::kGelu, Activation::kRelu}) {
    for (const OutputRowsLayout layout : kRowLayouts) {
      const int width = layout.padding == 3 ? 101 : 1536;
      SCOPED_TRACE(fmt::format("activation {}, width {}", static_cast<int>(activation), width));
      std::vector<float> input = Random(width).Normals(size_t{2} * kRows * width, 2);
      std::ranges::copy(std::array{0.0F, -100.0F, 100.0F, -3e3F, 3e3F, -1e15F}, input.begin());
      const auto run = [&](Device& target) {
        Harness harness(target);
        const GateOp op{kRows, width, activation, harness.Put(input),
                        harness.Output(kRows, width, layout)};
        target.Run(op);
        return harness.Get(op.output, kRows, width);
      };
      // The GPU's own tanh is good to 2^-11.
      const double error = on_cpu() ? 0x1p-20 : 0x1p-11;
      ExpectClose(run(device()), run(Oracle()), width, layout.dtype, [&](size_t i) {
        const size_t gate = i / width * 2 * width + i % width;
        return error * std::abs(input[gate] * input[gate + width]);
      });
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, RowOpsTest, testing::ValuesIn(AllTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
