// Early GPTQ, AWQ's GEMV and QUICK, and compressed-tensors.

#include <array>

#include "tests/unit/support/import_module.h"

namespace spillway {
namespace {

using testing::HasSubstr;

JsonMembers CompressedSettings(const JsonMembers& weights, JsonMembers scheme = {}) {
  scheme["weights"] = JsonObject(weights);
  return {{"quant_method", R"("Compressed-Tensors")"},
          {"format", R"("pack-quantized")"},
          {"config_groups", JsonObject({{"group_0", JsonObject(scheme)}})}};
}

TEST(EarlyGptq, DecodesZerosThatAreAlreadyScaled) {
  std::mt19937 random(30);
  for (const int bits : {2, 3, 4, 8}) {
    const PlainQuantized plain = RandomQuantized(random, 21, 96, bits, 96);
    RawTensors tensors;
    PackGptq(plain, ZeroStyle::kVersion2, "m", tensors);
    std::vector<float> zeros = plain.scales;
    for (int i = 0; i < 21; ++i) zeros[i] *= static_cast<float>(plain.zeros[i]);
    tensors = {{"m.qweight", tensors["m.qweight"]},
               {"m.scales", FloatTensor({21, 1}, plain.scales)},
               {"m.zeros", FloatTensor({21, 1}, zeros)}};
    EXPECT_EQ(Decoded(Import(tensors, plain, {}).value()), plain.Weights());
    tensors["m.scales"] = FloatTensor({21, 1}, std::vector<float>(21));
    EXPECT_THAT(Complaint(Import(tensors, plain, {})), HasSubstr("has no scale"));
  }
}

TEST(AwqGemv, DecodesWithRightWrongOrNoSettings) {
  std::mt19937 random(31);
  for (int trial = 0; trial < 90; ++trial) {
    const int group_size = 32 << (trial % 4);
    const int inputs = group_size * Between(random, 1, 11);
    const int outputs = trial % 5 == 0 && inputs < 300 ? inputs : Between(random, 1, 50);
    const PlainQuantized plain = RandomQuantized(random, outputs, inputs, 4, group_size);
    RawTensors tensors;
    PackAwqGemv(plain, "m", tensors);
    JsonMembers settings = {{"w_bit", "4"}, {"version", R"("GEMV")"}};
    if (trial % 3 > 0) settings["q_group_size"] = std::to_string(group_size / (trial % 3));
    const auto matrix = Import(tensors, plain, settings, random() % 8);
    ASSERT_EQ(Complaint(matrix), "OK") << trial;
    ASSERT_EQ(Decoded(*matrix), plain.Weights()) << trial;
  }
}

TEST(AwqGemv, PrefersThePaddingToASizeThatIsTooLarge) {
  std::mt19937 random(36);
  const PlainQuantized plain = RandomQuantized(random, 8, 512, 4, 128);
  RawTensors tensors;
  PackAwqGemv(plain, "m", tensors);
  EXPECT_EQ(Decoded(Import(tensors, plain, {{"q_group_size", "256"}}).value()), plain.Weights());
}

TEST(AwqGemv, IsNotMisledByPrunedOutputs) {
  std::mt19937 random(37);
  PlainQuantized plain = RandomQuantized(random, 32, 512, 4, 128);
  for (size_t i = 0; i < plain.scales.size(); ++i) plain.scales[i] *= i % 32 < 16 ? 0 : 1;
  RawTensors tensors;
  PackAwqGemv(plain, "m", tensors);
  EXPECT_EQ(Decoded(Import(tensors, plain, {{"q_group_size", "128"}}).value()), plain.Weights());
}

TEST(AwqGemv, RefusesASizeThatOnlyHappensToGiveAsManyGroups) {
  std::mt19937 random(38);
  const PlainQuantized plain = RandomQuantized(random, 8, 384, 4, 192);
  RawTensors tensors;
  PackAwqGemv(plain, "m", tensors);
  EXPECT_THAT(Complaint(Import(tensors, plain, {{"q_group_size", "256"}})),
              HasSubstr("correct the group size"));
}

TEST(AwqQuick, DecodesWhatANaivePackerWrote) {
  std::mt19937 random(32);
  for (const int outputs : {128, 256, 768}) {
    for (const auto& [inputs, group_size] : {std::pair{32, 32}, {192, 64}, {256, 128}}) {
      const PlainQuantized plain = RandomQuantized(random, outputs, inputs, 4, group_size);
      RawTensors tensors;
      PackAwqQuick(plain, "m", tensors);
      EXPECT_EQ(Decoded(Import(tensors, plain, {}, random() % 8).value()), plain.Weights());
      EXPECT_THAT(Complaint(Import(tensors, {8, inputs}, {})), HasSubstr("QUICK cannot hold"));
    }
  }
}

TEST(CompressedTensors, DecodesWhatANaivePackerWrote) {
  std::mt19937 random(33);
  for (int trial = 0; trial < 160; ++trial) {
    const int bits = 1 + trial % 8;
    const bool symmetric = random() % 2 == 0;
    const bool act_order = random() % 2 == 0;
    const int inputs = Between(random, 1, 200);
    const int group_size = trial % 5 == 0 ? inputs : Between(random, 1, 99);
    PlainQuantized plain =
        RandomQuantized(random, Between(random, 1, 70), inputs, bits, group_size, act_order);
    if (symmetric) std::ranges::fill(plain.zeros, 1U << (bits - 1));
    if (trial % 3 == 0 && !act_order) std::ranges::fill(plain.group_of, ~0U);
    RawTensors tensors;
    PackCompressed(plain, "m", tensors);
    if (symmetric) tensors.erase("m.weight_zero_point");
    if (trial % 3 == 1 && !act_order) tensors.erase("m.weight_g_idx");
    for (int input = 0; input < inputs && !act_order; ++input) {
      plain.group_of[input] = input / group_size;
    }
    const JsonMembers weights = {{"num_bits", std::to_string(bits)},
                                 {"symmetric", symmetric ? "true" : "false"},
                                 {"actorder", act_order ? R"("GROUP")" : "false"},
                                 {"group_size", std::to_string(group_size)}};
    const auto matrix = Import(tensors, plain, CompressedSettings(weights), random() % 8);
    ASSERT_EQ(Complaint(matrix), "OK") << trial;
    ASSERT_EQ(Decoded(*matrix), plain.Weights()) << trial;
  }
}

TEST(CompressedTensors, ReadsZeroPointsThatAreNotPacked) {
  std::mt19937 random(34);
  const PlainQuantized plain = RandomQuantized(random, 24, 64, 4, 32);
  RawTensors tensors;
  PackCompressed(plain, "m", tensors);
  RawTensor& zeros = tensors["m.weight_zero_point"] = {"I8", {24, 2}, ""};
  for (int i = 0; i < 48; ++i)
    zeros.bytes += static_cast<char>(plain.zeros[i % 2 * 24 + i / 2] - 8);
  EXPECT_EQ(Decoded(Import(tensors, plain, {}).value()), plain.Weights());
}

TEST(CompressedTensors, RefusesWhatItWouldMisread) {
  std::mt19937 random(35);
  PlainQuantized plain = RandomQuantized(random, 16, 64, 8, 32);
  RawTensors tensors;
  PackCompressed(plain, "m", tensors);
  tensors.erase("m.weight_zero_point");
  tensors.erase("m.weight_g_idx");
  const auto with = [](const char* key, const char* value) {
    JsonMembers settings = CompressedSettings({});
    settings[key] = value;
    return settings;
  };
  const std::vector<std::pair<JsonMembers, std::string>> cases = {
      {CompressedSettings({{"symmetric", "false"}}), "missing (m.weight_zero_point)"},
      {CompressedSettings({{"actorder", "true"}}), "missing (m.weight_g_idx)"},
      {CompressedSettings({{"num_bits", "7"}}), "m.weight_packed is [16, 16] instead of [16, 14]"},
      {CompressedSettings({{"type", R"("float")"}}), R"(type "float")"},
      {CompressedSettings({{"strategy", R"("block")"}}), R"(strategy "block")"},
      {CompressedSettings({}, {{"format", R"("lut-b")"}}), "lut-b"},
      {with("format", R"("marlin-24")"), "marlin-24"},
      {with("transform_config", R"({"config_groups": {}})"), "transform_config"},
      {with("sparsity_config", R"({"format": "sparse-24-bitmask"})"), "sparse-24-bitmask"}};
  for (const auto& [settings, cause] : cases) {
    EXPECT_THAT(Complaint(Import(tensors, plain, settings)), HasSubstr(cause));
  }
  plain.inputs = 128;  // which the same words would hold at 4 bits
  EXPECT_THAT(Complaint(Import(tensors, plain, {})), HasSubstr("m.weight_shape says [16, 64]"));
}

}  // namespace
}  // namespace spillway
