#include <algorithm>

#include "tests/unit/support/naive_packer.h"

namespace spillway {
namespace {

using testing::HasSubstr;

constexpr const char* kToyRouter = "model.layers.1.mlp.gate";

std::vector<float> RouterWeights(const ToyModel& toy) {
  return Decoded(toy.Open().value().source->ReadLayer(1).value().ffn.router.value().matrix);
}

TEST(Router, IsQuantizedOrNotAsItsTensorsSay) {
  std::mt19937 random(31);
  for (const int bits : {2, 3, 4, 8}) {
    ToyModel toy = ToyModel::Qwen2Moe();
    toy.config["quantization_config"] = R"({"modules_to_not_convert": ["gate"]})";
    const PlainQuantized router =
        RandomQuantized(random, ToyModel::kExperts, ToyModel::kHidden, bits, 16, true);
    const PlainQuantized gate = RandomQuantized(random, 1, ToyModel::kHidden, bits, 16);
    PackGptq(router, ZeroStyle::kMinusOneByField, kToyRouter, toy.tensors);
    PackGptq(gate, ZeroStyle::kMinusOneByField, "model.layers.1.mlp.shared_expert_gate",
             toy.tensors);
    EXPECT_EQ(RouterWeights(toy), router.Weights());
    const LayerWeights layer = toy.Open().value().source->ReadLayer(1).value();
    EXPECT_EQ(Decoded(layer.ffn.shared_expert_gate.value().matrix), gate.Weights());
  }
}

TEST(Router, DoesWithoutLostZeroPointsOnlyIfSymmetric) {
  std::mt19937 random(32);
  PlainQuantized router = RandomQuantized(random, ToyModel::kExperts, ToyModel::kHidden, 4, 16);
  std::ranges::fill(router.zeros, 8);
  ToyModel toy = ToyModel::Qwen2Moe();
  PackGptq(router, ZeroStyle::kMinusOneByField, kToyRouter, toy.tensors);
  toy.tensors[std::string(kToyRouter) + ".qzeros"] = WordTensor({2, 0}, {});
  toy.config["quantization_config"] = R"({"bits": 4, "sym": true})";
  EXPECT_EQ(RouterWeights(toy), router.Weights());
  for (const char* settings :
       {"{}", R"({"sym": false})", R"({"sym": true, "dynamic": {".*gate": {"sym": false}}})"}) {
    toy.config["quantization_config"] = settings;
    EXPECT_THAT(Complaint(toy.Open()), HasSubstr("mlp.gate.qzeros lacks zero points"));
  }
}

TEST(Router, MayBePaddedTo32Outputs) {
  std::mt19937 random(33);
  const PlainQuantized padded = RandomQuantized(random, 32, ToyModel::kHidden, 4, 16);
  ToyModel toy = ToyModel::Qwen2Moe();
  PackGptq(padded, ZeroStyle::kMinusOneByField, kToyRouter, toy.tensors);
  toy.tensors[std::string(kToyRouter) + ".bias"] = CountingTensor({32});
  std::vector<float> weights = padded.Weights();
  weights.resize(size_t{ToyModel::kExperts} * ToyModel::kHidden);
  EXPECT_EQ(RouterWeights(toy), weights);
  EXPECT_THAT(toy.Open().value().source->ReadLayer(1).value().ffn.router.value().bias,
              testing::ElementsAre(1, 2, 3));
}

}  // namespace
}  // namespace spillway
