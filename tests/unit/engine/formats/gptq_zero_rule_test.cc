#include <algorithm>

#include "tests/unit/support/naive_packer.h"

namespace spillway {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr int kZeroRuleFfn = 4096;

// Zero points are anywhere, and codes lie evenly about them, or else `offset` steps higher.
PlainQuantized WeightsAboutZero(int bits, int offset = 0) {
  std::mt19937 random(40);
  PlainQuantized plain = RandomQuantized(random, kZeroRuleFfn, ToyModel::kHidden, bits, 16);
  for (size_t i = 0; i < plain.codes.size(); ++i) {
    const auto zero =
        static_cast<int>(plain.zeros[i / kZeroRuleFfn / 16 * kZeroRuleFfn + i % kZeroRuleFfn]);
    const int step = static_cast<int>(random() % 3) - 1;
    plain.codes[i] = std::clamp(zero + step + offset, 0, (1 << bits) - 1);
  }
  return plain;
}

absl::StatusOr<OpenedModel> OpenWithUp(const PlainQuantized& up, ZeroStyle style,
                                       const std::string& settings) {
  ToyModel toy = ToyModel::Llama();
  toy.Drop("model.layers.1.");
  toy.config["num_hidden_layers"] = "1";
  toy.config["intermediate_size"] = std::to_string(kZeroRuleFfn);
  toy.config["quantization_config"] = settings;
  const std::string block = "model.layers.0.mlp.";
  toy.tensors[block + "gate_proj.weight"] = CountingTensor({kZeroRuleFfn, ToyModel::kHidden});
  toy.tensors[block + "down_proj.weight"] = CountingTensor({ToyModel::kHidden, kZeroRuleFfn});
  PackGptq(up, style, block + "up_proj", toy.tensors);
  return toy.Open();
}

bool DecodesAs(const absl::StatusOr<OpenedModel>& model, const PlainQuantized& up) {
  EXPECT_EQ(Complaint(model), "OK");
  return model.ok() &&
         Decoded(model->source->ReadLayer(0).value().ffn.up.value().matrix) == up.Weights();
}

TEST(GptqZeroRule, IsDetectedFromTheWeightsWhateverTheSettingsSay) {
  for (const int bits : {2, 3, 4}) {
    const PlainQuantized up = WeightsAboutZero(bits);
    for (const ZeroStyle style :
         {ZeroStyle::kVersion2, ZeroStyle::kMinusOneByField, ZeroStyle::kMinusOneByWord}) {
      for (const char* settings : {"{}", R"({"format": "gptq"})", R"({"format": "gptq_v2"})"}) {
        EXPECT_TRUE(DecodesAs(OpenWithUp(up, style, settings), up))
            << bits << " bits, style " << static_cast<int>(style) << ", " << settings;
      }
    }
  }
}

TEST(GptqZeroRule, IsDetectedFromSymmetricZeroPointsAtAnyWidth) {
  PlainQuantized up = WeightsAboutZero(8);
  std::ranges::fill(up.zeros, 128);
  EXPECT_TRUE(DecodesAs(OpenWithUp(up, ZeroStyle::kMinusOneByField, "{}"), up));
  const auto model = OpenWithUp(up, ZeroStyle::kVersion2, R"({"bits": 8})");
  ASSERT_TRUE(DecodesAs(model, up));
  EXPECT_THAT(model->warnings, ElementsAre(HasSubstr("the zero points are GPTQ v2")));
}

TEST(GptqZeroRule, IsLeftToTheSettingsWhereTheWeightsDoNotTell) {
  const PlainQuantized lopsided = WeightsAboutZero(4, 3);
  EXPECT_THAT(Complaint(OpenWithUp(lopsided, ZeroStyle::kVersion2, "{}")),
              HasSubstr("whether this is GPTQ v1 or v2"));
  EXPECT_TRUE(
      DecodesAs(OpenWithUp(lopsided, ZeroStyle::kVersion2, R"({"format": "gptq_v2"})"), lopsided));
  const PlainQuantized fine = WeightsAboutZero(8, -1);
  EXPECT_TRUE(DecodesAs(OpenWithUp(fine, ZeroStyle::kMinusOneByField, R"({"bits": 8})"), fine));
}

}  // namespace
}  // namespace spillway
