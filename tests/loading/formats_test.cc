#include <array>

#include "engine/checkpoint/checkpoint.h"
#include "engine/formats/slice_outputs.h"
#include "engine/formats/stored_matrix.h"
#include "tests/loading/naive_packer.h"

namespace spillway {
namespace {

using testing::HasSubstr;

// Imports the module "m", with `settings` as config.json's quantization_config.
absl::StatusOr<Matrix> Import(const RawTensors& raw, const PlainQuantized& size,
                              const JsonFields& settings, size_t misalignment = 0) {
  const TempFolder folder;
  folder.Write("model.safetensors", SafetensorsBytes(raw, misalignment));
  const auto config = ConfigFile::Read(
      folder.Write("config.json", JsonObject({{"quantization_config", JsonObject(settings)}})));
  SPILLWAY_ASSIGN_OR_RETURN(const auto quantization,
                            ReadQuantizationConfig(folder.path(), config.value()));
  const TensorMap tensors = ReadCheckpoint(folder.path()).value();
  TensorLookup lookup(tensors);
  const auto stored = FindMatrix({"m", size.outputs, size.inputs}, quantization, lookup);
  SPILLWAY_RETURN_IF_ERROR(lookup.status());
  return stored.value().read();
}

RawTensors GptqTensorsOf(const PlainQuantized& plain,
                         ZeroStyle style = ZeroStyle::kMinusOneByField) {
  RawTensors tensors;
  PackGptq(plain, style, "m", tensors);
  return tensors;
}

int Between(std::mt19937& random, int least, int most) {
  return least + static_cast<int>(random() % (most - least + 1));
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
    JsonFields settings = {{"bits", std::to_string(bits)},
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
  const JsonFields settings = {{"meta", R"({"quantizer": "gptqmodel:7.3.4"})"}};
  EXPECT_EQ(Decoded(Import(GptqTensorsOf(plain), plain, settings).value()), plain.Weights());
}

TEST(Gptq, TakesWidthAndGroupsFromTheTensors) {
  std::mt19937 random(4);
  for (const auto& [inputs, group_size] : {std::pair{256, 64}, {320, 128}, {96, 96}, {288, 48}}) {
    const PlainQuantized plain = RandomQuantized(random, 32, inputs, 8, group_size);
    RawTensors tensors = GptqTensorsOf(plain);
    tensors.erase("m.g_idx");
    for (const JsonFields& settings : {JsonFields(), {{"bits", "4"}, {"group_size", "32"}}}) {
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
    const JsonFields settings = {{"w_bit", "4"},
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
  const std::vector<std::pair<JsonFields, std::string>> cases = {
      {{{"checkpoint_format", R"("bitblas")"}}, "bitblas"},
      {{{"format", R"("Marlin")"}}, "marlin"},
      {{{"is_marlin_format", "true"}}, "is_marlin_format"},
      {{{"rotation", R"("hadamard")"}}, "rotation"},
      {{{"pack_dtype", R"("int16")"}}, "int16"},
      {{{"quant_method", R"("qqq")"}, {"bits", "4.5"}}, "qqq"},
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
  const RawTensor bytes = {"F8_E4M3", {128, 128}, std::string(128 * 128, '\0')};
  const std::vector<std::pair<RawTensors, std::string>> cases = {
      {GptqTensorsOf(square), "5-bit GPTQ"},
      {{{"m.qweight", words(128, 16)}, {"m.scales", CountingTensor({128, 8})}}, "AWQ GEMV"},
      {{{"m.qweight", words(32, 64)}, {"m.scales", CountingTensor({1, 256})}}, "AWQ QUICK"},
      {{{"m.qweight", words(8, 256)}, {"m.scales", CountingTensor({1, 128})}}, "Marlin"},
      {{{"m.qweight", words(16, 128)}, {"m.zeros", CountingTensor({128, 1})}}, "early GPTQ"},
      {{{"m.weight_packed", words(128, 16)}}, "compressed-tensors"},
      {{{"m.W_q", bytes}}, "HQQ"},
      {{{"m.weight", bytes}}, "F8_E4M3"},
      {{{"m.weight", CountingTensor({128, 128})}, {"m.weight_scale", CountingTensor({})}}, "FP8"}};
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
