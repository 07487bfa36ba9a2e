#include <vector>

#include "engine/formats/block_types.h"
#include "tests/unit/kernels/ops/matmul/matmul_case.h"
#include "tests/unit/support/device_test.h"
#include "tests/unit/support/random_blocks.h"

namespace spillway {
namespace {

std::vector<BlockType> EveryBlockType() {
  std::vector types(kBlockTypes.begin(), kBlockTypes.end());
  types.insert(types.end(),
               {{"5 bits with mins", {CodeKind::kInteger, 5, 128, ScaleKind::kHalf, 16, true}},
                {"6 bits", {CodeKind::kInteger, 6, 64}},
                {"7 bits with mins", {CodeKind::kInteger, 7, 32, ScaleKind::kHalf, 16, true}},
                {"8 bits with mins", {CodeKind::kInteger, 8, 32, ScaleKind::kHalf, 16, true}},
                {"NVFP4 in groups of 32", {CodeKind::kE2M1, 4, 32, ScaleKind::kE4M3, 8}},
                {"NF4 in groups of 128", {CodeKind::kNf4, 4, 128}},
                {"FP8 in small groups", {CodeKind::kE4M3, 8, 32}}});
  return types;
}

class BlockMatMulTest : public DeviceTest {
 protected:
  void CheckEachType(MatMulCase test) {
    if (on_cpu()) test.input_fits_half = {false};
    if (GetParam().instruction_set == InstructionSet::kAmx) test.rows = {32, 40, 300};
    for (const auto& [name, encoding] : EveryBlockType()) {
      SCOPED_TRACE(name);
      test.block = encoding;
      CheckMatMul(device(), GetParam().byte_inputs, test);
    }
  }
};

TEST_P(BlockMatMulTest, TakesAnyNumberOfRows) {
  // Each of these numbers has a kernel of its own on a GPU.
  const std::vector gpu_rows = {1, 2, 4, 7, 16, 17, 33, 65, 130, 330, 1030};
  CheckEachType({.rows = on_cpu() ? std::vector{1, 2, 7, 17} : gpu_rows,
                 .outputs = 72,
                 .inputs = 384,
                 .values = {Values::kRandom},
                 .max_compared_rows = 24});
}

TEST_P(BlockMatMulTest, TakesShortStripsAndEveryEpilogue) {
  const std::vector rows = on_cpu() ? std::vector{1, 5} : std::vector{1, 5, 40, 1030};
  CheckEachType({.rows = rows,
                 .outputs = 34,
                 .inputs = 160,
                 .values = {Values::kOutliers},
                 .bias = true,
                 .epilogue = Epilogue::kGate,
                 .activation = Activation::kSilu,
                 .max_compared_rows = 8});
  CheckEachType({.rows = rows,
                 .outputs = 7,
                 .inputs = 72,
                 .values = {Values::kRandom},
                 .epilogue = Epilogue::kAccumulate,
                 .max_compared_rows = 8});
}

TEST_P(BlockMatMulTest, TakesInputsBeyondFloat16) {
  CheckEachType({.rows = {1, 10},
                 .outputs = 32,
                 .inputs = 128,
                 .values = {Values::kHuge, Values::kUneven},
                 .input_fits_half = {false}});
}

TEST_P(BlockMatMulTest, SplitsLongRows) {
  if (on_cpu()) GTEST_SKIP() << "only a GPU splits rows";
  CheckEachType({.rows = {1, 3, 16},
                 .outputs = 96,
                 .inputs = 18944,
                 .values = {Values::kRandom},
                 .input_fits_half = {false},
                 .launch = Launch::kRecorded,
                 .max_compared_rows = 3});
}

// In 99 KiB, these rows fit beside the strips of four warps, but not of eight.
TEST_P(BlockMatMulTest, TakesLargeStripsInLittleSharedMemory) {
  if (on_cpu()) GTEST_SKIP() << "only a GPU has shared memory";
  CheckMatMul(device(), false,
              {.rows = {4},
               .outputs = 2200,
               .inputs = 7168,
               .block = BlockTypeNamed("Q6_K"),
               .values = {Values::kRandom}});
}

TEST_P(BlockMatMulTest, EmbedsTokens) {
  constexpr int kVocabulary = 70;
  constexpr int kWidth = 288;
  const std::vector<int32_t> tokens = {0, kVocabulary - 1, 9, 18, 27, 36, 18};
  Random random(5);
  for (const auto& [name, encoding] : EveryBlockType()) {
    SCOPED_TRACE(name);
    const Matrix table = RandomBlockMatrix(encoding, kVocabulary, kWidth, 1, random);
    Harness harness(device());
    const EmbedOp op{
        .rows = static_cast<int>(tokens.size()),
        .table = harness.Put(table, {.is_embedding = true}),
        .tokens = harness.Put(tokens),
        .output = static_cast<float*>(harness.Poisoned(tokens.size() * kWidth * sizeof(float)))};
    device().Run(op);
    std::vector<float> expected(tokens.size() * kWidth);
    for (size_t row = 0; row < tokens.size(); ++row)
      DecodeRow(table, tokens[row], &expected[row * kWidth]);
    ExpectClose(harness.Get(op.output, expected.size()), expected, kWidth, DType::kF32,
                [](size_t) { return 4 * Roundoff(DType::kF32); });
  }
}

INSTANTIATE_TEST_SUITE_P(, BlockMatMulTest, testing::ValuesIn(MatMulTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
