#include <array>

#include "engine/formats/matrix_edits.h"
#include "tests/unit/support/import_module.h"

namespace spillway {
namespace {

using testing::HasSubstr;

RawTensors GptqTensorsOf(const PlainQuantized& plain,
                         ZeroStyle style = ZeroStyle::kMinusOneByField) {
  RawTensors tensors;
  PackGptq(plain, style, "m", tensors);
  return tensors;
}

TEST(Gptq, DecodesWhatANaivePackerWrote) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 240; ++trial) {
    const int bits = std::array{2, 3, 4, 8}[trial % 4];
    const auto style = static_cast<ZeroStyle>(trial % 3);
    const bool act_order = random() % 2 == 0;
    const int outputs = Between(random, 1, 70);
    const int inputs = Between(random, 1, 200);
    const int group_size = Between(random, 1, 150);
    SCOPED_TRACE(fmt::format("trial {}: {} by {}, group {}", trial, outputs, inputs, group_size));
    const auto plain = RandomQuantized(random, outputs, inputs, bits, group_size, act_order);
    RawTensors tensors = GptqTensorsOf(plain, style);
    if (!act_order && random() % 2 == 0) tensors.erase("m.g_idx");
    JsonMembers settings = {{"bits", std::to_string(bits)},
                            {"group_size", std::to_string(group_size)}};
    if (style == ZeroStyle::kVersion2) settings["checkpoint_format"] = R"("GPTQ_v2")";
    if (style != ZeroStyle::kMinusOneByField) {
      settings["meta"] = R"({"quantizer": ["optimum:1.24", "gptqmodel:2.2.0"]})";
    }
    const auto matrix = Import(tensors, plain, settings, random() % 8);
    ASSERT_EQ(Complaint(matrix), "OK");
    ASSERT_EQ(Decoded(*matrix), plain.Weights());
    EXPECT_EQ(InputOrderOf(*matrix).empty(), std::ranges::is_sorted(plain.group_of));
  }
}

TEST(Gptq, ReadsThreeBitZerosByFieldFromGptqModel7) {
  std::mt19937 random(3);
  const PlainQuantized plain = RandomQuantized(random, 32, 64, 3, 32);
  const JsonMembers settings = {{"meta", R"({"quantizer": "gptqmodel:7.3.4"})"}};
  EXPECT_EQ(Decoded(Import(GptqTensorsOf(plain), plain, settings).value()), plain.Weights());
}

TEST(Gptq, UndoesTheShiftOfTheGlobalWidthBeforeGptqModel732) {
  std::mt19937 random(11);
  const PlainQuantized plain = RandomQuantized(random, 96, 64, 8, 32);
  const auto decode = [&](const RawTensors& tensors, const char* bits, const char* version) {
    const JsonMembers settings = {{"bits", bits},
                                  {"dynamic", R"({"+:m": {"bits": 8}})"},
                                  {"meta", fmt::format(R"({{"quantizer": "{}"}})", version)}};
    return Decoded(Import(tensors, plain, settings).value());
  };
  EXPECT_EQ(decode(GptqTensorsOf(plain, ZeroStyle::kMinusOneByWord), "4", "gptqmodel:7.3.2"),
            plain.Weights());

  // The same words, packed as if they held narrower fields.
  const auto shifted_as = [&](int bits, ZeroStyle style) {
    PlainQuantized narrow = RandomQuantized(random, 96 * 8 / bits, 64, bits, 32);
    std::ranges::fill(narrow.zeros, 0);
    for (size_t bit = 0; bit < plain.zeros.size() * 8; ++bit) {
      narrow.zeros[bit / bits] |= (plain.zeros[bit / 8] >> (bit % 8) & 1) << (bit % bits);
    }
    RawTensors tensors = GptqTensorsOf(plain);
    tensors["m.qzeros"] = GptqTensorsOf(narrow, style)["m.qzeros"];
    return tensors;
  };
  EXPECT_EQ(decode(shifted_as(4, ZeroStyle::kMinusOneByWord), "4", "GPTQModel:2.2.0"),
            plain.Weights());
  EXPECT_EQ(decode(shifted_as(3, ZeroStyle::kMinusOneByField), "3", "gptqmodel:7.3.1"),
            plain.Weights());
}

TEST(Gptq, TakesWidthAndGroupsFromTheTensors) {
  std::mt19937 random(4);
  for (const auto& [inputs, group_size] : {std::pair{256, 64}, {320, 128}, {96, 96}, {288, 48}}) {
    const PlainQuantized plain = RandomQuantized(random, 32, inputs, 8, group_size);
    RawTensors tensors = GptqTensorsOf(plain);
    tensors.erase("m.g_idx");
    for (const JsonMembers& settings : {JsonMembers(), {{"bits", "4"}, {"group_size", "32"}}}) {
      EXPECT_EQ(Decoded(Import(tensors, plain, settings).value()), plain.Weights());
    }
  }
}

TEST(Gptq, NeverGuessesGroups) {
  std::mt19937 random(5);
  const PlainQuantized plain = RandomQuantized(random, 8, 192, 4, 128);  // or two groups of 96
  RawTensors tensors = GptqTensorsOf(plain);
  tensors.erase("m.g_idx");
  EXPECT_THAT(Complaint(Import(tensors, plain, {})), HasSubstr("set group_size"));
  EXPECT_THAT(Complaint(Import(tensors, plain, {{"group_size", "128"}, {"desc_act", "true"}})),
              HasSubstr("1 tensor missing (m.g_idx)"));
}

TEST(Gptq, RefusesBadGroupIndices) {
  std::mt19937 random(6);
  for (const auto& [group, cause] : {std::pair{3U, "m.g_idx names group 3 of 3"},
                                     {0xFFFFFFFFU, "names group -1"},
                                     {0U, "unequal sizes"},
                                     {2U, "unequal sizes"}}) {
    PlainQuantized plain = RandomQuantized(random, 8, 80, 4, 32);
    plain.group_of[40] = group;
    EXPECT_THAT(Complaint(Import(GptqTensorsOf(plain), plain, {})), HasSubstr(cause));
  }
}

TEST(Awq, DecodesWhatANaivePackerWrote) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 100; ++trial) {
    const int outputs = 8 * Between(random, 1, 20);
    const int inputs = Between(random, 1, 200);
    const PlainQuantized plain =
        RandomQuantized(random, outputs, inputs, 4, Between(random, 1, 99));
    RawTensors tensors;
    PackAwq(plain, "m", tensors);
    const JsonMembers settings = {{"w_bit", "4"},
                                  {"q_group_size", std::to_string(plain.group_size)},
                                  {"version", R"("GEMM")"}};
    const auto matrix = Import(tensors, plain, settings, random() % 8);
    ASSERT_EQ(Complaint(matrix), "OK");
    ASSERT_EQ(Decoded(*matrix), plain.Weights()) << trial;
  }
}

TEST(Formats, RefusesOtherLayoutsByTheirSettings) {
  std::mt19937 random(8);
  const PlainQuantized plain = RandomQuantized(random, 32, 64, 4, 32);
  const std::vector<std::pair<JsonMembers, std::string>> cases = {
      {{{"checkpoint_format", R"("bitblas")"}}, "bitblas"},
      {{{"format", R"("Marlin")"}}, "marlin"},
      {{{"is_marlin_format", "true"}}, "is_marlin_format"},
      {{{"rotation", R"("hadamard")"}}, "rotation"},
      {{{"pack_dtype", R"("int16")"}}, "int16"},
      {{{"quant_method", R"("qqq")"}, {"bits", "4.5"}}, "qqq"},
      {{{"quant_method", R"("auto-round")"}, {"data_type", R"("mx_fp")"}}, "mx_fp"},
      {{{"quant_method", R"("auto-round")"}, {"rotation_config", R"({"size": 32})"}}, "rotation"},
      {{{"quant_method", R"("awq")"}, {"version", R"("gemv_fast")"}}, "gemv_fast"}};
  for (const auto& [settings, name] : cases) {
    EXPECT_THAT(Complaint(Import(GptqTensorsOf(plain), plain, settings)), HasSubstr(name));
  }
}

TEST(Formats, RefusesOtherLayoutsByTheirTensors) {
  std::mt19937 random(9);
  const PlainQuantized square = RandomQuantized(random, 128, 128, 5, 128);
  const auto words = [](int rows, int columns) {
    return WordTensor({rows, columns}, std::vector<uint32_t>(rows * columns));
  };
  const RawTensor bytes = {"F8_E5M2", {128, 128}, std::string(128 * 128, '\0')};
  const std::vector<std::pair<RawTensors, std::string>> cases = {
      {GptqTensorsOf(square), "5-bit GPTQ"},
      {{{"m.qweight", words(32, 64)}, {"m.scaled_zeros", CountingTensor({8, 128})}}, "GEMV-fast"},
      {{{"m.qweight", words(8, 256)}, {"m.scales", CountingTensor({1, 128})}}, "Marlin"},
      {{{"m.weight", CountingTensor({128, 128})}, {"m.pre_quant_scale", CountingTensor({128})}},
       "pre_quant_scale"},
      {{{"m.weight", bytes}}, "F8_E5M2"},
      {{{"m.weight", CountingTensor({128, 128})}, {"m.weight_scale", CountingTensor({})}},
       "unquantized weights with weight_scale"}};
  for (const auto& [tensors, name] : cases) {
    EXPECT_THAT(Complaint(Import(tensors, square, {})), HasSubstr(name));
  }
}

TEST(Formats, SlicesAFusedQuantizedMatrix) {
  std::mt19937 random(10);
  const PlainQuantized plain = RandomQuantized(random, 48, 80, 3, 32, /*act_order=*/true);
  const Matrix slice = SliceOutputs(Import(GptqTensorsOf(plain), plain, {}).value(), 16, 24);
  const std::vector<float> whole = plain.Weights();
  EXPECT_EQ(Decoded(slice), std::vector(whole.begin() + 16 * 80, whole.begin() + 40 * 80));
}

}  // namespace
}  // namespace spillway
