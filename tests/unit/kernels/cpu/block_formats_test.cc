#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <string_view>
#include <vector>

#include "engine/formats/block_types.h"
#include "kernels/api/blocks/block_tiles.h"
#include "kernels/api/blocks/codebook.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/processor.h"
#include "tests/unit/support/random.h"
#include "tests/unit/support/random_blocks.h"

namespace spillway {
namespace {

constexpr std::array kInstructionSets = {InstructionSet::kPortable, InstructionSet::kAvx2,
                                         InstructionSet::kAvxVnni, InstructionSet::kAvx512Vnni};

// Any encoding that BlockEncoding allows, except grids, which only named types have.
BlockEncoding RandomEncoding(Random& random) {
  BlockEncoding encoding;
  if (random.Below(3) == 0) encoding.codes = static_cast<CodeKind>(1 + random.Below(5));
  const bool is_integer = encoding.codes == CodeKind::kInteger;
  encoding.bits = is_integer ? 1 + random.Below(8) : encoding.is_table() ? 4 : 8;
  encoding.group_inputs = 32 << random.Below(3);
  if (encoding.bits < 8 && random.Below(2) == 0) {
    encoding.scales = static_cast<ScaleKind>(1 + random.Below(5));
    const bool is_float =
        encoding.scales == ScaleKind::kE8M0 || encoding.scales == ScaleKind::kE4M3;
    encoding.scale_bits = is_float ? 8 : 3 + random.Below(6);
  }
  encoding.has_mins =
      is_integer && random.Below(2) == 0 &&
      (encoding.scales == ScaleKind::kHalf || encoding.scales == ScaleKind::kUnsigned);
  const bool allows_sixteen =
      encoding.has_super_scales() && (!encoding.has_mins || encoding.scale_bits <= 4) &&
      (encoding.codes == CodeKind::kE2M1 ||
       (is_integer && (encoding.bits <= 3 || (encoding.bits > 4 && !encoding.has_mins))));
  if (allows_sixteen && random.Below(2) == 0) encoding.group_inputs = 16;
  return encoding;
}

// Integers that need no rounding to 8 bits, because every run reaches 127. Only the outliers of
// every second row go further.
std::vector<float> WholeInputs(int rows, int inputs, bool with_outliers, Random& random) {
  std::vector<float> values(static_cast<size_t>(rows) * inputs);
  for (float& value : values) value = static_cast<float>(random.Below(255) - 127);
  for (int row = 0; row < rows; ++row) {
    for (int first = 0; first < inputs; first += 128) {
      float* run = &values[row * inputs + first];
      const int count = std::min(128, inputs - first);
      for (int i = random.Below(4); with_outliers && row % 2 == 0 && count > 64 && i > 0; --i) {
        run[random.Below(count)] = random.Between(2000, 3000) * (i == 1 ? 1.0F : -1.0F);
      }
      run[random.Below(count)] = 127;
    }
  }
  return values;
}

std::vector<float> MultiplyOn(Device& device, const DeviceMatrix& matrix,
                              std::vector<float> inputs) {
  const int rows = static_cast<int>(inputs.size()) / matrix.inputs();
  const Buffer workspace = device.AllocateStaging(device.MatMulWorkspace(matrix, rows)).value();
  std::vector<float> outputs(static_cast<size_t>(rows) * matrix.outputs());
  device.Run(MatMulOp{.rows = rows,
                      .matrix = &matrix,
                      .input = {inputs.data(), DType::kF32, matrix.inputs()},
                      .output = {outputs.data(), DType::kF32, matrix.outputs()},
                      .workspace = workspace.get()});
  return outputs;
}

// As the matrices of experts are multiplied.
std::vector<float> MultiplyAsStrips(const KernelSet& kernels, const BlockMatrix& matrix,
                                    const std::vector<float>& inputs) {
  const TiledMatrix shape = {nullptr, matrix.outputs, matrix.inputs,
                             TileEncodingOf(matrix.encoding)};
  std::vector<std::byte> strips(shape.bytes());
  WriteBlockTiles(matrix, 0, shape, std::array{strips.data()});
  const int rows = static_cast<int>(inputs.size()) / matrix.inputs;
  std::vector<std::byte> prepared(rows * PreparedRowBytes(shape));
  std::vector<float> outputs(static_cast<size_t>(rows) * matrix.outputs);
  const TiledMatMul matmul = {shape, strips.data(),     rows,          prepared.data(),
                              false, Activation::kNone, outputs.data()};
  for (int row = 0; row < rows; ++row) {
    kernels.For(shape).prepare_row(matmul, row, &inputs[row * matrix.inputs], DType::kF32);
  }
  kernels.For(shape).multiply(matmul, {0, shape.tiles()});
  return outputs;
}

// One wrong code, even by its lowest bit, is far outside this tolerance.
void ExpectProducts(const BlockMatrix& matrix, const std::vector<float>& inputs,
                    const std::vector<float>& outputs) {
  const bool rounds_values =
      matrix.encoding.is_table() && CodebookOf(matrix.encoding.codes).unit == 0;
  std::vector<float> weights(matrix.inputs);
  for (int n = 0; n < matrix.outputs; ++n) {
    DecodeRow(matrix, n, weights.data());
    for (size_t row = 0; row < outputs.size() / matrix.outputs; ++row) {
      const std::span x = std::span(inputs).subspan(row * matrix.inputs, matrix.inputs);
      const double expected = std::inner_product(x.begin(), x.end(), weights.begin(), 0.0);
      // Six deviations, with weights of at most 1, of inputs rounded to 16 bits or of a table's
      // values rounded to 12.
      const double step = std::abs(std::ranges::max(x, {}, fabsf)) / (rounds_values ? 2047 : 32767);
      ASSERT_NEAR(outputs[row * matrix.outputs + n], expected,
                  6 * step * std::sqrt(matrix.inputs / 12.0))
          << "row " << row << ", output " << n;
    }
  }
}

void ExpectExactEmbedding(Device& device, const BlockMatrix& matrix, const DeviceMatrix& table) {
  std::vector<int32_t> tokens(matrix.outputs);
  std::iota(tokens.begin(), tokens.end(), 0);
  std::vector<float> actual(tokens.size() * matrix.inputs);
  device.Run(EmbedOp{
      .rows = matrix.outputs, .table = &table, .tokens = tokens.data(), .output = actual.data()});
  std::vector<float> expected(actual.size());
  for (const int32_t token : tokens) DecodeRow(matrix, token, &expected[token * matrix.inputs]);
  EXPECT_EQ(actual, expected);
}

TEST(BlockFormatsTest, EveryEncodingKeepsItsWeightsInPanelsAndStrips) {
  for (const InstructionSet set : kInstructionSets) {
    const auto by_bytes = OpenCpuDevice({1, set, 0});
    if (!by_bytes.ok()) continue;
    const auto by_shorts = OpenCpuDevice({1, set, SIZE_MAX}).value();
    for (size_t seed = 0; seed < 300; ++seed) {
      SCOPED_TRACE(fmt::format("{}, seed {}", by_shorts->info().kernels, seed));
      Random random(seed);
      const BlockEncoding encoding =
          seed < 4 * kBlockTypes.size() ? kBlockTypes[seed / 4].encoding : RandomEncoding(random);
      const BlockMatrix matrix =
          RandomBlockMatrix(encoding, 1 + random.Below(80), 8 + 8 * random.Below(50), 1, random);
      const int rows = seed % 4 < 2 ? 1 + static_cast<int>(seed % 4) : 3 + random.Below(12);
      for (Device* device : {by_bytes->get(), by_shorts.get()}) {
        const auto held = device->Upload(matrix, {.is_embedding = true}).value();
        EXPECT_EQ(held->bytes(), CpuMatrixBytes(matrix, set));
        const std::vector<float> inputs = WholeInputs(rows, matrix.inputs, true, random);
        ExpectProducts(matrix, inputs, MultiplyOn(*device, *held, inputs));
        ExpectExactEmbedding(*device, matrix, *held);
      }
      const std::vector<float> inputs = WholeInputs(rows, matrix.inputs, false, random);
      ExpectProducts(matrix, inputs, MultiplyAsStrips(*KernelsFor(set), matrix, inputs));
      if (HasFailure()) return;
    }
  }
}

TEST(BlockFormatsTest, ExtremeCodesAndInputsDoNotOverflowTheSums) {
  for (const InstructionSet set : kInstructionSets) {
    const auto device = OpenCpuDevice({1, set, 0});
    for (int i = 0; device.ok() && i < 7 + 4; ++i) {
      const BlockEncoding encoding =
          i < 7 ? BlockEncoding{CodeKind::kInteger, static_cast<uint8_t>(2 + i), 128}
                : BlockEncoding{static_cast<CodeKind>(i - 5), 4, 128};
      SCOPED_TRACE(fmt::format("{}, case {}", (*device)->info().kernels, i));
      // Each output has one code throughout.
      const auto read_row = [](int output, BlockRow& row) {
        std::ranges::fill(row.codes, output);
        std::ranges::fill(row.scales, FloatToHalf(0x1p-7F));
      };
      const BlockMatrix matrix = {1 << encoding.bits, 128, encoding, read_row};
      std::vector<float> inputs(size_t{2} * 128, 1);
      std::fill_n(inputs.begin(), 128, -1);
      ExpectProducts(matrix, inputs,
                     MultiplyOn(**device, *(*device)->Upload(matrix, {}).value(), inputs));
    }
  }
}

TEST(BlockFormatsTest, ManyRowsAreCutIntoBands) {
  // AMX has bands of its own, and a test of its own.
  const InstructionSet set =
      *std::find_if(kInstructionSets.rbegin(), kInstructionSets.rend(), KernelsFor);
  const auto device = OpenCpuDevice({2, set, 0}).value();
  Random random(1);
  for (const BlockEncoding& encoding : {BlockTypeNamed("Q4_K"), BlockTypeNamed("IQ3_S")}) {
    const BlockMatrix matrix = RandomBlockMatrix(encoding, 72, 256, 1, random);
    for (const int rows : {kMaxBandRows, kMaxBandRows + 1, 3 * kMaxBandRows - 1}) {
      const std::vector<float> inputs = WholeInputs(rows, matrix.inputs, true, random);
      ExpectProducts(matrix, inputs,
                     MultiplyOn(*device, *device->Upload(matrix, {}).value(), inputs));
    }
  }
}

TEST(BlockFormatsTest, AmxMultipliesExactlyTheValuesThatItRounds) {
  const auto device = OpenCpuDevice({2, InstructionSet::kAmx, 0});
  if (!device.ok()) GTEST_SKIP() << MessageOf(device.status());
  for (size_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const BlockEncoding encoding =
        seed < kBlockTypes.size() ? kBlockTypes[seed].encoding : RandomEncoding(random);
    if (encoding.is_grid() || PlanForPanels(encoding, ByteDots::kWide).input_bits != 8) continue;
    const BlockMatrix matrix =
        RandomBlockMatrix(encoding, 1 + random.Below(80), 8 + 8 * random.Below(150), 1, random);
    // Each row picks out one weight of every output, and one row has a NaN.
    const int rows = kMinAmxRows + random.Below(seed % 4 == 0 ? 3 * kMaxAmxBandRows : 60);
    const int spoilt = random.Below(rows);
    std::vector<int> picks(rows);
    std::vector<float> inputs(static_cast<size_t>(rows) * matrix.inputs);
    for (int row = 0; row < rows; ++row) {
      picks[row] = random.Below(matrix.inputs);
      inputs[row * matrix.inputs + picks[row]] = row == spoilt ? std::bit_cast<float>(~0U) : 3;
    }
    const std::vector<float> outputs =
        MultiplyOn(**device, *(*device)->Upload(matrix, {}).value(), inputs);
    std::vector<float> weights(matrix.inputs);
    for (int n = 0; n < matrix.outputs; ++n) {
      DecodeRow(matrix, n, weights.data());
      for (int row = 0; row < rows; ++row) {
        const float actual = outputs[row * matrix.outputs + n];
        const float expected = 3 * weights[picks[row]];
        ASSERT_TRUE(row == spoilt
                        ? std::isnan(actual)
                        : std::abs(actual - expected) <= 0x1p-8F * std::abs(expected) + 1e-6F)
            << "row " << row << ", output " << n << ": " << actual << " for " << expected;
      }
    }
  }
}

TEST(BlockFormatsTest, NonFiniteInputsSpoilOnlyTheirOwnRow) {
  const auto device = OpenCpuDevice({.threads = 1, .min_weights_for_byte_inputs = 0}).value();
  Random random(1);
  std::vector<float> inputs = random.Normals(size_t{3} * 256);
  inputs[5] = std::numeric_limits<float>::quiet_NaN();
  inputs.back() = std::numeric_limits<float>::infinity();
  for (const BlockType& type : kBlockTypes) {
    const BlockMatrix matrix = RandomBlockMatrix(type.encoding, 32, 256, 1, random);
    const std::vector<float> outputs =
        MultiplyOn(*device, *device->Upload(matrix, {}).value(), inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      ASSERT_EQ(std::isfinite(outputs[i]), i / 32 == 1) << type.name << ", " << i;
    }
  }
}

TEST(BlockFormatsTest, MatricesTakeAtMostFivePercentMoreThanInTheirFiles) {
  struct FileBlock {
    std::string_view name;
    int inputs;
    int bytes;
  };
  // INT8 and FP8 are counted without their scales.
  const std::vector<FileBlock> blocks = {
      {"Q4_0", 32, 18},     {"Q4_1", 32, 20},     {"Q5_0", 32, 22},    {"Q5_1", 32, 24},
      {"Q8_0", 32, 34},     {"INT8", 32, 32},     {"Q1_0", 128, 18},   {"Q2_0", 64, 18},
      {"TQ2_0", 256, 66},   {"TQ1_0", 256, 54},   {"Q2_K", 256, 84},   {"Q3_K", 256, 110},
      {"Q4_K", 256, 144},   {"Q5_K", 256, 176},   {"Q6_K", 256, 210},  {"IQ1_S", 256, 50},
      {"IQ1_M", 256, 56},   {"IQ2_XXS", 256, 66}, {"IQ2_XS", 256, 74}, {"IQ2_S", 256, 82},
      {"IQ3_XXS", 256, 98}, {"IQ3_S", 256, 110},  {"IQ4_NL", 32, 18},  {"IQ4_XS", 256, 136},
      {"MXFP4", 32, 17},    {"NVFP4", 16, 9},     {"FP8", 32, 32},     {"NF4", 64, 33},
      {"FP4", 64, 33}};
  for (const BlockType& type : kBlockTypes) {
    const auto block = std::ranges::find(blocks, type.name, &FileBlock::name);
    ASSERT_NE(block, blocks.end()) << type.name;
    for (const int inputs : {256, 320, 576, 960, 1536, 2880}) {
      if (inputs % block->inputs != 0) continue;
      const size_t held = CpuMatrixBytes(BlockMatrix{192, inputs, type.encoding}, std::nullopt);
      EXPECT_LE(held, 1.05 * 192 * inputs * block->bytes / block->inputs)
          << type.name << ", " << inputs;
      // A GPU's strips, for the row lengths of published models. Codes under 4 bits are not cut
      // short.
      if (inputs == 320 || (type.encoding.bits < 4 && inputs % 128 != 0)) continue;
      const TiledMatrix tiled = {nullptr, 576, inputs, TileEncodingOf(type.encoding)};
      EXPECT_LE(tiled.bytes(), 1.05 * 576 * inputs * block->bytes / block->inputs)
          << type.name << " in strips, " << inputs;
    }
  }
}

}  // namespace
}  // namespace spillway
