#include "engine/quantize/output/packing.h"

#include <numeric>

#include "engine/quantize/output/module_rules.h"
#include "tests/unit/support/import_module.h"

namespace spillway {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr std::array kWrittenWidths = {2, 3, 4, 8};

// The canonical matrix, by way of the naive packer and the importer.
QuantizedMatrix Canonical(const PlainQuantized& plain) {
  RawTensors raw;
  PackGptq(plain, ZeroStyle::kVersion2, "m", raw);
  const JsonMembers settings = {{"checkpoint_format", R"("gptq_v2")"},
                                {"bits", std::to_string(plain.bits)}};
  return std::get<QuantizedMatrix>(Import(raw, plain, settings).value());
}

// Also checks that PackedBytes predicted the size of the tensors.
RawTensors Written(const QuantizedMatrix& matrix, Precision precision, const OutputFormat& format) {
  RawTensors raw;
  size_t bytes = 0;
  for (const auto& [name, tensor] : PackMatrix(matrix, precision, format)) {
    raw["m." + name] = {tensor.type,
                        {tensor.shape.begin(), tensor.shape.end()},
                        {reinterpret_cast<const char*>(tensor.data.get()), tensor.bytes}};
    bytes += tensor.bytes;
  }
  EXPECT_EQ(bytes, PackedBytes(format, matrix.outputs, matrix.inputs, precision));
  return raw;
}

// The naive packer keeps its scales in float32.
void ExpectSameWords(const RawTensors& written, const RawTensors& naive) {
  EXPECT_EQ(written.size(), naive.size());
  for (const auto& [name, tensor] : naive) {
    EXPECT_EQ(written.at(name).shape, tensor.shape) << name;
    if (tensor.type == "I32") {
      EXPECT_TRUE(written.at(name).bytes == tensor.bytes) << name;
    }
  }
}

TEST(Packing, WritesGptqAsTheNaivePackerDoes) {
  std::mt19937 random(81);
  for (int round = 0; round < 64; ++round) {
    const int inputs = 32 * Between(random, 1, 5);
    const Precision precision{kWrittenWidths[round % 4],
                              round % 7 == 0 ? kOneGroup : Between(random, 1, inputs + 20)};
    const bool version2 = round / 4 % 2 == 1;
    PlainQuantized plain =
        RandomQuantized(random, 32 * Between(random, 1, 3), inputs, precision.bits,
                        std::min(GroupSpan(precision, inputs), inputs), round / 8 % 2 == 1);
    const OutputFormat format{.layout = version2 ? OutputLayout::kGptqV2 : OutputLayout::kGptq};
    for (uint32_t& zero : plain.zeros) zero = std::max<uint32_t>(zero, RulesOf(format).min_zero);
    const RawTensors written = Written(Canonical(plain), precision, format);

    RawTensors naive;
    PackGptq(plain, version2 ? ZeroStyle::kVersion2 : ZeroStyle::kMinusOneByField, "m", naive);
    ExpectSameWords(written, naive);
    const JsonMembers settings = {{"checkpoint_format", version2 ? R"("gptq_v2")" : R"("gptq")"}};
    ASSERT_EQ(Decoded(Import(written, plain, settings).value()), plain.Weights()) << round;
  }
}

TEST(Packing, WritesAwqAsTheNaivePackerDoes) {
  std::mt19937 random(82);
  for (int round = 0; round < 30; ++round) {
    const int size = Between(random, 1, 40);
    const int groups = Between(random, 1, 4);
    const PlainQuantized plain =
        RandomQuantized(random, 8 * Between(random, 1, 11), size * groups, 4, size);
    const RawTensors written = Written(Canonical(plain), {4, groups == 1 ? kOneGroup : size},
                                       {.layout = OutputLayout::kAwqGemm});
    RawTensors naive;
    PackAwq(plain, "m", naive);
    ExpectSameWords(written, naive);
    const JsonMembers settings = {{"quant_method", R"("awq")"},
                                  {"group_size", std::to_string(size)}};
    ASSERT_EQ(Decoded(Import(written, plain, settings).value()), plain.Weights()) << round;
  }
}

TEST(Packing, WritesHqqWithGroupsThatRunOverRows) {
  std::mt19937 random(83);
  int running_over = 0;
  for (int round = 0; round < 120; ++round) {
    int outputs = Between(random, 1, 300);
    int inputs = round % 3 == 0 ? Between(random, 1, 99) : 8 * Between(random, 1, 12);
    if (round >= 116) {  // a row takes several tiles
      outputs = 8;
      inputs = 6200;
    }
    const Precision wanted{kWrittenWidths[round % 4],
                           round % 5 == 0 ? kOneGroup : 8 * Between(random, 1, 20)};
    const auto precision = FitPrecision(OutputLayout::kHqq, outputs, inputs, wanted);
    if (!precision) continue;
    const int size = GroupSpan(*precision, inputs);
    running_over += inputs % size != 0 ? 1 : 0;
    QuantizedMatrix matrix =
        Canonical(RandomQuantized(random, outputs, inputs, wanted.bits, std::gcd(size, inputs)));
    for (int output = 0; output < outputs; ++output) {
      for (int group = 0; group < matrix.groups(); ++group) {
        const int flat_group = (output * inputs + group * matrix.group_size) / size;
        // Exact in both 16-bit types.
        matrix.scales[group * outputs + output] = static_cast<float>(1 + flat_group % 251) / 512;
        matrix.zeros[group * outputs + output] = static_cast<float>(flat_group % 241) / 32 - 1;
      }
    }
    const OutputFormat format{.layout = OutputLayout::kHqq,
                              .model_type = round % 7 < 3 ? DType::kBF16 : DType::kF32};
    const auto read = Import(Written(matrix, *precision, format), {outputs, inputs}, {});
    ASSERT_EQ(Complaint(read), "OK");
    ASSERT_EQ(Decoded(*read), Decoded(matrix)) << round;
  }
  EXPECT_GT(running_over, 30);
}

TEST(Packing, LeavesDenseWhatOtherProgramsCannotRead) {
  constexpr Precision kUsual{4, 128};
  EXPECT_EQ(FitPrecision(OutputLayout::kGptq, 576, 576, kUsual), kUsual);
  EXPECT_FALSE(FitPrecision(OutputLayout::kGptq, 8, 4096, kUsual));
  EXPECT_FALSE(FitPrecision(OutputLayout::kGptqV2, 128, 200, {3, 8}));
  EXPECT_EQ(FitPrecision(OutputLayout::kAwqGemm, 8, 4096, kUsual), kUsual);
  EXPECT_FALSE(FitPrecision(OutputLayout::kAwqGemm, 60, 4096, kUsual));
  EXPECT_FALSE(FitPrecision(OutputLayout::kAwqGemm, 576, 576, kUsual));
  EXPECT_FALSE(FitPrecision(OutputLayout::kAwqGemm, 128, 128, {8, 128}));
  EXPECT_EQ(FitPrecision(OutputLayout::kHqq, 576, 576, kUsual), kUsual);
  EXPECT_EQ(FitPrecision(OutputLayout::kHqq, 576, 576, {4, 100}), (Precision{4, 96}));
  EXPECT_EQ(FitPrecision(OutputLayout::kHqq, 3, 128, kUsual), (Precision{4, 96}))
      << "two slabs need an even number of groups";
  EXPECT_FALSE(FitPrecision(OutputLayout::kHqq, 3, 128, {4, kOneGroup}));
  EXPECT_FALSE(FitPrecision(OutputLayout::kHqq, 7, 9, kUsual));
}

std::vector<std::string> NamesIn(const WrittenModules& modules) {
  std::vector<std::string> names;
  for (const auto& [name, precision] : modules) {
    names.push_back(fmt::format("{} {}", name, precision ? precision->bits : 0));
  }
  return names;
}

TEST(ModuleRules, StayShortForThirtyThousandExperts) {
  constexpr Precision kUsual{4, 128};
  WrittenModules modules = {{"model.visual"}};
  for (int layer = 0; layer < 40; ++layer) {
    const std::string prefix = fmt::format("model.language_model.layers.{}.", layer);
    modules.push_back({prefix + "self_attn.q_proj", kUsual});
    modules.push_back({prefix + "mlp.gate"});
    modules.push_back({prefix + "mlp.shared_expert.gate_proj", kUsual});
    for (int expert = 0; expert < 256; ++expert) {
      for (const char* name : {"gate_proj", "up_proj", "down_proj"}) {
        modules.push_back({fmt::format("{}mlp.experts.{}.{}", prefix, expert, name), {{2, 32}}});
      }
    }
  }
  EXPECT_THAT(NamesOfDenseModules(modules), ElementsAre("visual", "model.visual", "mlp.gate"));
  EXPECT_THAT(NamesOfPackedModules(modules),
              ElementsAre("self_attn.q_proj", "mlp.shared_expert.gate_proj", "gate_proj", "up_proj",
                          "down_proj"));
  EXPECT_THAT(NamesIn(PatternsOfUnusualModules(modules, kUsual)),
              ElementsAre(R"((.*\.)?visual(\.|$) 0)", R"((.*\.)?mlp\.gate(\.|$) 0)",
                          R"((.*\.)?experts(\.|$) 2)"));
  EXPECT_EQ(NamesIn(TagsOfPackedModules(modules))[2], "language_model.mlp.experts.gate_proj 2");
}

TEST(ModuleRules, NameMoreWhereAShortNameWouldMatchAnotherModule) {
  constexpr Precision kUsual{4, 128};
  const WrittenModules modules = {{"h.0.mlp.gate_proj", kUsual},
                                  {"h.0.mlp.down_proj", kUsual},
                                  {"h.1.mlp.gate"},
                                  {"h.1.mlp.experts.0.up_proj", kUsual},
                                  {"h.1.mlp.experts.0.down_proj"},
                                  {"h.10.mlp.down_proj"}};
  EXPECT_THAT(NamesOfDenseModules(modules),
              ElementsAre("h.1.mlp.gate", "mlp.experts.0.down_proj", "h.10.mlp.down_proj"));
  EXPECT_THAT(NamesOfPackedModules(modules),
              ElementsAre("mlp.gate_proj", "h.0.mlp.down_proj", "up_proj"));
  EXPECT_THAT(
      NamesIn(PatternsOfUnusualModules(modules, kUsual)),
      ElementsAre(R"((.*\.)?mlp\.gate(\.|$) 0)", R"((.*\.)?mlp\.experts\.\d+\.down_proj(\.|$) 0)",
                  R"((.*\.)?h\.10\.mlp\.down_proj(\.|$) 0)"));
  EXPECT_THAT(NamesOfPackedModules({{"h.0.mlp.up_proj", kUsual}, {"lm_head"}}), IsEmpty());
}

}  // namespace
}  // namespace spillway
