#include <algorithm>

#include "engine/models/families/families.h"
#include "tests/unit/support/checkpoint_fixtures.h"

namespace spillway {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::FieldsAre;
using testing::HasSubstr;

absl::StatusOr<Architecture> DescribeSparse(const std::string& type, JsonMembers fields = {}) {
  fields["model_type"] = fmt::format("\"{}\"", type);
  return ReadArchitecture(
      ConfigFile::Read(TempFolder().Write("config.json", JsonObject(fields))).value());
}

TEST(ExpertFamilies, TakeTheDefaultsOfTransformers) {
  const ModelSpec mixtral = DescribeSparse("mixtral").value().spec;
  EXPECT_THAT(mixtral.experts, FieldsAre(8, 2, 14336, true));
  EXPECT_EQ(mixtral.ffn_size, 0);
  EXPECT_EQ(mixtral.norm_epsilon, 1e-5F);
  EXPECT_FLOAT_EQ(mixtral.layers[0].attention().rotary.frequencies.at(32), 1e-3F);
  for (const LayerSpec& layer : mixtral.layers) EXPECT_EQ(layer.attention().window, 0);

  const Architecture qwen2 = DescribeSparse("qwen2_moe").value();
  EXPECT_THAT(qwen2.spec.experts, FieldsAre(60, 4, 1408, false));
  EXPECT_THAT(qwen2.spec.layers[0].attention().heads, FieldsAre(16, 16, 128));
  EXPECT_EQ(qwen2.ffn_sizes, std::vector(24, 5632));
  EXPECT_TRUE(qwen2.biases.qkv);

  const Architecture qwen3 = DescribeSparse("qwen3_moe").value();
  EXPECT_THAT(qwen3.spec.experts, FieldsAre(128, 8, 768, false));
  EXPECT_THAT(qwen3.spec.layers[0].attention().heads, FieldsAre(32, 4, 64));
  EXPECT_EQ(qwen3.ffn_sizes, std::vector(24, 0));
}

TEST(ExpertFamilies, ReadEitherNameOfTheCount) {
  for (const char* key : {"num_experts", "num_local_experts"}) {
    EXPECT_EQ(DescribeSparse("mixtral", {{key, "9"}}).value().spec.experts.count, 9);
    EXPECT_THAT(
        DescribeSparse("qwen3_moe", {{key, "9"}, {"norm_topk_prob", "true"}}).value().spec.experts,
        FieldsAre(9, 8, 768, true));
  }
}

TEST(ExpertFamilies, PlaceDenseLayersBetween) {
  JsonMembers fields = {{"num_hidden_layers", "6"},
                        {"decoder_sparse_step", "2"},
                        {"mlp_only_layers", "[3, 99]"},
                        {"intermediate_size", "7"},
                        {"shared_expert_intermediate_size", "9"}};
  const Architecture qwen2 = DescribeSparse("qwen2_moe", fields).value();
  EXPECT_THAT(qwen2.ffn_sizes, ElementsAre(7, 9, 7, 7, 7, 9));
  EXPECT_EQ(qwen2.spec.ffn_size, 9);
  EXPECT_THAT(DescribeSparse("qwen3_moe", fields).value().ffn_sizes, ElementsAre(7, 0, 7, 7, 7, 0));

  for (const auto& [key, value] : JsonMembers{{"num_experts", "0"}, {"decoder_sparse_step", "7"}}) {
    const ModelSpec dense =
        DescribeSparse("qwen3_moe", {{"num_hidden_layers", "6"}, {key, value}}).value().spec;
    EXPECT_EQ(dense.experts.count, 0);
    EXPECT_THAT(dense.layers, Each(Field(&LayerSpec::has_experts, false)));
  }
}

TEST(ExpertFamilies, SlideTheirOwnLayers) {
  const auto windows = [](const char* type) {
    const ModelSpec spec = DescribeSparse(type, {{"num_hidden_layers", "5"},
                                                 {"use_sliding_window", "true"},
                                                 {"sliding_window", "9"},
                                                 {"max_window_layers", "3"}})
                               .value()
                               .spec;
    std::vector<int> sizes(spec.layers.size());
    std::ranges::transform(spec.layers, sizes.begin(),
                           [](const LayerSpec& layer) { return layer.attention().window; });
    return sizes;
  };
  EXPECT_THAT(windows("mixtral"), Each(9));
  EXPECT_THAT(windows("qwen2_moe"), ElementsAre(9, 0, 9, 0, 0));
  EXPECT_THAT(windows("qwen3_moe"), Each(9));
}

TEST(ExpertFamilies, RefuseImpossibleSettings) {
  EXPECT_THAT(Complaint(DescribeSparse("mixtral", {{"num_experts_per_tok", "9"}})),
              HasSubstr("num_experts_per_tok is 9; it must be at most the number of experts, 8"));
  EXPECT_THAT(Complaint(DescribeSparse("mixtral", {{"num_local_experts", "0"}})),
              HasSubstr("from 1 to"));
  const JsonMembers faults = {{"num_experts", "1000000"},      {"num_experts_per_tok", "0"},
                              {"decoder_sparse_step", "0"},    {"moe_intermediate_size", "-1"},
                              {"mlp_only_layers", R"(["a"])"}, {"norm_topk_prob", "2"}};
  for (const auto& [key, value] : faults) {
    EXPECT_THAT(Complaint(DescribeSparse("qwen2_moe", {{key, value}})), HasSubstr(key + " is "));
  }
}

}  // namespace
}  // namespace spillway
