#include <algorithm>

#include "engine/weights/expert_encoding.h"
#include "tests/unit/support/naive_packer.h"

namespace spillway {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* kToyExperts = "model.layers.1.block_sparse_moe.experts";

std::string ToyExpert(int expert, const char* part) {
  return fmt::format("{}.{}.{}", kToyExperts, expert, part);
}

// Packs one of layer 1's expert matrices, and returns its weights.
std::vector<float> PackToyExpert(ToyModel& toy, int expert, const char* part, int bits,
                                 int group_size, int order_seed = 0) {
  const std::string module = ToyExpert(expert, part);
  const bool is_down = module.ends_with("w2");
  const int width = ToyModel::kExpertWidth;
  std::mt19937 random(toy.tensors.size());
  PlainQuantized plain = RandomQuantized(random, is_down ? ToyModel::kHidden : width,
                                         is_down ? width : ToyModel::kHidden, bits, group_size);
  if (order_seed != 0) std::ranges::shuffle(plain.group_of, std::mt19937(order_seed));
  PackGptq(plain, ZeroStyle::kMinusOneByField, module, toy.tensors);
  return plain.Weights();
}

ToyModel PackedMixtral() {
  ToyModel toy = ToyModel::Mixtral();
  for (int expert = 0; expert < ToyModel::kExperts; ++expert) {
    for (const char* part : {"w1", "w3", "w2"}) PackToyExpert(toy, expert, part, 4, 64);
  }
  return toy;
}

TEST(Experts, AreReadOneByOneOrFromFusedTensors) {
  for (const ToyModel& toy :
       {ToyModel::Mixtral(), ToyModel::FusedMixtral(), ToyModel::Qwen2Moe()}) {
    const OpenedModel model = toy.Open().value();
    EXPECT_THAT(model.warnings, IsEmpty());
    EXPECT_EQ(model.source->EncodingOfExperts(1).down.bits, 16);
    EXPECT_EQ(Decoded(model.source->ReadLayer(1).value().ffn.router.value().matrix).at(5), 105);
    for (int expert = 0; expert < ToyModel::kExperts; ++expert) {
      const ExpertWeights weights = model.source->ReadExpert(1, expert).value();
      EXPECT_EQ(Decoded(weights.gate).at(2047), 10 * expert + 2048);
      EXPECT_EQ(Decoded(weights.up).at(0), 10 * expert + 2);
      EXPECT_EQ(Decoded(weights.down).at(0), 10 * expert + 3);
      EXPECT_EQ(InputsOf(weights.down), ToyModel::kExpertWidth);
    }
  }
}

TEST(Experts, HaveASharedOneInQwen2Only) {
  const OpenedModel qwen = ToyModel::Qwen2Moe().Open().value();
  const LayerWeights sparse = qwen.source->ReadLayer(1).value();
  EXPECT_EQ(Decoded(sparse.ffn.gate.value().matrix).at(0), -1);
  EXPECT_EQ(Decoded(sparse.ffn.up.value().matrix).at(0), -2);
  EXPECT_EQ(Decoded(sparse.ffn.down.value().matrix).at(0), -3);
  EXPECT_EQ(Decoded(sparse.ffn.shared_expert_gate.value().matrix).at(0), -4);
  EXPECT_FALSE(qwen.source->ReadLayer(0).value().ffn.router.has_value());

  const OpenedModel mixtral = ToyModel::Mixtral().Open().value();
  EXPECT_FALSE(mixtral.source->ReadLayer(1).value().ffn.up.has_value());
  // 2 tables of 320 weights, 2 layers of 3072 and a router of 96, and 5 norms of 32 floats.
  EXPECT_EQ(mixtral.source->EstimateBytes(), 2 * (640 + 2 * 3168) + 4 * 160U);
}

TEST(Experts, AreReportedWhenMissingOrMisshapen) {
  ToyModel toy = ToyModel::Mixtral();
  toy.Drop(ToyExpert(0, ""));
  EXPECT_THAT(Complaint(toy.Open()), HasSubstr("3 tensors missing (" + ToyExpert(0, "w1.weight")));
  toy.Drop(kToyExperts);
  EXPECT_THAT(Complaint(toy.Open()), HasSubstr(std::string("missing (") + kToyExperts));

  toy = ToyModel::FusedMixtral();
  toy.config["num_local_experts"] = "2";
  EXPECT_THAT(Complaint(toy.Open()), AllOf(HasSubstr("4 tensors of the wrong shape"),
                                           HasSubstr("[3, 128, 32] instead of [2, 128, 32]")));
  toy.tensors["model.layers.1.mlp.experts.gate_up_proj.qweight"] = WordTensor({1, 1}, {0});
  EXPECT_THAT(Complaint(toy.Open()), HasSubstr("both fused and quantized"));

  toy = ToyModel::Mixtral();
  toy.tensors[ToyExpert(2, "w2.weight")] = toy.tensors[ToyExpert(2, "w1.weight")];
  EXPECT_THAT(Complaint(toy.Open()), HasSubstr("2.w2.weight is [64, 32] instead of [32, 64]"));
}

TEST(Experts, MayHaveBiasesOnlyOfZero) {
  for (const std::string& name : {std::string("model.layers.0.block_sparse_moe.experts.2.w2.bias"),
                                  std::string("model.layers.1.mlp.experts.down_proj_bias")}) {
    ToyModel toy = ToyModel::FusedMixtral();
    std::vector<float> bias(32);
    toy.tensors[name] = FloatTensor({32}, bias);
    EXPECT_THAT(toy.Open().value().warnings, IsEmpty());
    bias.back() = 1e-3F;
    toy.tensors[name] = FloatTensor({32}, bias);
    EXPECT_THAT(Complaint(toy.Open()), HasSubstr(name + " is not zero"));
  }
}

TEST(Experts, ShareTheNarrowestEncodingThatHoldsAll) {
  ToyModel toy = PackedMixtral();
  toy.config["quantization_config"] = R"({"checkpoint_format": "gptq"})";
  const auto encoding = [&] { return toy.Open().value().source->EncodingOfExperts(1); };
  PackToyExpert(toy, 0, "w1", 3, 64);
  EXPECT_THAT(encoding(),
              FieldsAre(PackedEncoding{4, 128, 0}, PackedEncoding{4, 128, 0}, false, std::nullopt));
  const std::vector<float> down = PackToyExpert(toy, 1, "w2", 2, 32, /*order_seed=*/1);
  PackToyExpert(toy, 2, "w3", 8, 64);
  EXPECT_THAT(encoding(),
              FieldsAre(PackedEncoding{8, 128, 0}, PackedEncoding{4, 32, 0}, false, std::nullopt));
  EXPECT_THAT(toy.Open().value().warnings, IsEmpty());
  EXPECT_EQ(Decoded(toy.Open().value().source->ReadExpert(1, 1).value().down), down);

  PackToyExpert(toy, 2, "w2", 4, 8);
  EXPECT_EQ(encoding().down.bits, 16);
  EXPECT_THAT(toy.Open().value().warnings, ElementsAre(HasSubstr("1 layer are widened to 16")));
}

TEST(Experts, AreWidenedIfGateAndUpDifferInOrder) {
  const auto expert = [](uint64_t gate_order, uint64_t up_order) {
    const auto matrix = [](uint64_t order) {
      return StoredMatrix{
          {.bits = 4, .group_size = 192, .act_order = order != 0, .order_digest = order}};
    };
    return StoredExpert{matrix(gate_order), matrix(up_order), matrix(7)};
  };
  EXPECT_THAT(CommonEncoding(std::vector{expert(0, 0), expert(1, 1), expert(2, 2)}),
              FieldsAre(PackedEncoding{4, 64, 0}, PackedEncoding{4, 64, 0}, true, std::nullopt));
  EXPECT_THAT(CommonEncoding(std::vector{expert(1, 1), expert(0, 2)}),
              FieldsAre(PackedEncoding{16, 128, 0}, PackedEncoding{4, 64, 0}, false, std::nullopt));
}

TEST(Experts, FailToReadOnceTheirFileIsCutShort) {
  const TempFolder folder;
  ToyModel::Mixtral().WriteTo(folder);
  const OpenedModel model = OpenModel(folder.path()).value();
  std::filesystem::resize_file(folder.path() / "model.safetensors", 100);
  EXPECT_THAT(Complaint(model.source->ReadExpert(1, 2)), HasSubstr("was cut short"));
}

}  // namespace
}  // namespace spillway
