#include <cmath>

#include "engine/models/families/families.h"
#include "tests/unit/support/checkpoint_fixtures.h"

namespace spillway {
namespace {

using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;

absl::StatusOr<ModelSpec> SpecFor(const std::string& type, JsonMembers fields = {}) {
  fields["model_type"] = "\"" + type + "\"";
  const auto config = ConfigFile::Read(TempFolder().Write("config.json", JsonObject(fields)));
  SPILLWAY_ASSIGN_OR_RETURN(const Architecture architecture, ReadArchitecture(config.value()));
  return architecture.spec;
}

std::vector<int> WindowsFor(const std::string& type, JsonMembers fields) {
  fields["num_hidden_layers"] = "3";
  const ModelSpec spec = SpecFor(type, std::move(fields)).value();
  std::vector<int> windows(spec.layers.size());
  std::ranges::transform(spec.layers, windows.begin(),
                         [](const LayerSpec& layer) { return layer.attention().window; });
  return windows;
}

// Four frequencies that are 1, 0.1, 0.01 and 0.001 before scaling.
ModelSpec ScaledSpec(const std::string& scaling) {
  const JsonMembers fields = {
      {"head_dim", "8"}, {"max_position_embeddings", "1000"}, {"rope_scaling", scaling}};
  return SpecFor("llama", fields).value();
}

TEST(Architecture, FillsMissingKeysWithEachFamilysDefaults) {
  const ModelSpec llama = SpecFor("llama", {{"num_attention_heads", "16"}}).value();
  EXPECT_EQ(llama.layers[0].attention().heads.kv_heads, 16);
  EXPECT_EQ(llama.layers[0].attention().heads.head_dim, 256);
  EXPECT_EQ(llama.max_context, 2048);
  EXPECT_EQ(SpecFor("mistral").value().layers[0].attention().heads.kv_heads, 8);
  EXPECT_EQ(SpecFor("mistral", {{"num_key_value_heads", "null"}})
                .value()
                .layers[0]
                .attention()
                .heads.kv_heads,
            32);
  EXPECT_EQ(
      SpecFor("qwen3", {{"hidden_size", "1024"}}).value().layers[0].attention().heads.head_dim,
      128);
  EXPECT_EQ(SpecFor("gpt2", {{"n_inner", "null"}}).value().ffn_size, 3072);
}

TEST(Architecture, PlacesSlidingWindows) {
  EXPECT_THAT(WindowsFor("mistral", {}), ElementsAre(4096, 4096, 4096));
  EXPECT_THAT(WindowsFor("mistral", {{"sliding_window", "null"}}), ElementsAre(0, 0, 0));
  EXPECT_THAT(WindowsFor("llama", {{"sliding_window", "9"}}), ElementsAre(0, 0, 0));
  JsonMembers qwen = {{"sliding_window", "9"}, {"max_window_layers", "1"}};
  EXPECT_THAT(WindowsFor("qwen2", qwen), ElementsAre(0, 0, 0));
  qwen["use_sliding_window"] = "true";
  EXPECT_THAT(WindowsFor("qwen2", qwen), ElementsAre(0, 9, 9));
  qwen["layer_types"] = R"(["sliding_attention", "full_attention", "sliding_attention"])";
  EXPECT_THAT(WindowsFor("qwen3", qwen), ElementsAre(9, 0, 9));
}

TEST(Architecture, ReadsRopeAsEitherVersionOfTransformersWritesIt) {
  const auto frequencies = [](const JsonMembers& fields) {
    return SpecFor("qwen2", fields).value().layers[0].attention().rotary.frequencies;
  };
  const std::string scaling = R"({"type": "linear", "factor": 2})";
  const std::vector<float> older = frequencies({{"rope_theta", "1e6"}, {"rope_scaling", scaling}});
  EXPECT_FLOAT_EQ(older[32], 0.0005F);
  EXPECT_EQ(older, frequencies({{"rope_parameters",
                                 R"({"rope_type": "linear", "factor": 2, "rope_theta": 1e6})"}}));
  EXPECT_EQ(older, frequencies(
                       {{"rope_parameters", R"({"rope_theta": 1e6})"}, {"rope_scaling", scaling}}));
}

TEST(Architecture, ScalesFrequenciesAndContext) {
  const ModelSpec linear = ScaledSpec(R"({"type": "linear", "factor": 4})");
  EXPECT_FLOAT_EQ(linear.layers[0].attention().rotary.frequencies[1], 0.025F);
  EXPECT_EQ(linear.max_context, 4000);

  const ModelSpec dynamic = ScaledSpec(R"({"type": "dynamic", "factor": 4})");
  EXPECT_FLOAT_EQ(dynamic.layers[0].attention().rotary.frequencies[1], 0.1F);
  EXPECT_EQ(dynamic.max_context, 1000);

  // The ramp runs from pair 0 (0.40 rounded down) to pair 2 (1.90 rounded up).
  const ModelSpec yarn =
      ScaledSpec(R"({"type": "yarn", "factor": 4, "original_max_position_embeddings": 500})");
  EXPECT_THAT(yarn.layers[0].attention().rotary.frequencies,
              ElementsAre(1, FloatEq(0.0625F), FloatEq(0.0025F), FloatEq(0.00025F)));
  EXPECT_FLOAT_EQ(yarn.layers[0].attention().rotary.scale, 1 + 0.1F * std::log(4.0F));
  EXPECT_EQ(yarn.max_context, 2000);

  // Pair 1 turns 1.59 times in 100 positions, which is 19.7% of the way from 1 to 4.
  const ModelSpec llama3 = ScaledSpec(R"({"rope_type": "llama3", "factor": 10, "low_freq_factor": 1,
      "high_freq_factor": 4, "original_max_position_embeddings": 100})");
  EXPECT_THAT(
      llama3.layers[0].attention().rotary.frequencies,
      ElementsAre(1, testing::FloatNear(0.0277465F, 1e-7F), FloatEq(0.001F), FloatEq(0.0001F)));
  EXPECT_EQ(llama3.max_context, 1000);
}

TEST(Architecture, RefusesWhatItCannotRun) {
  const std::vector<std::pair<JsonMembers, std::string>> cases = {
      {{{"hidden_size", "0"}}, "hidden_size is 0"},
      {{{"num_hidden_layers", "2000000000"}}, "num_hidden_layers"},
      {{{"num_attention_heads", "0"}}, "num_attention_heads"},
      {{{"num_key_value_heads", "5"}}, "must divide the 32 heads"},
      {{{"hidden_size", "16"}}, "head_dim is 0"},
      {{{"head_dim", "33"}}, "even"},
      {{{"hidden_act", R"("xielu")"}}, "xielu"},
      {{{"rms_norm_eps", "-1"}}, "rms_norm_eps"},
      {{{"rope_theta", "Infinity"}}, "rope_theta"},
      {{{"partial_rotary_factor", "0.5"}}, "partial_rotary_factor"},
      {{{"rope_scaling", "4"}}, "rope_scaling is 4"},
      {{{"rope_scaling", R"({"type": "longrope"})"}}, "rope_scaling.type \"longrope\""},
      {{{"rope_scaling", R"({"type": "linear"})"}}, "rope_scaling.factor is missing"},
      {{{"layer_types", R"(["full_attention"])"}}, "one for each of 32 layers"},
      {{{"layer_types", R"(["mamba"])"}, {"num_hidden_layers", "1"}}, "mamba"}};
  for (const auto& [fields, cause] : cases) {
    EXPECT_THAT(Complaint(SpecFor("mistral", fields)), HasSubstr(cause));
  }
  EXPECT_THAT(Complaint(SpecFor("bert")), HasSubstr("\"bert\" is not supported"));
  EXPECT_THAT(Complaint(SpecFor("gpt2", {{"n_head", "7"}})), HasSubstr("must divide n_embd"));
}

}  // namespace
}  // namespace spillway
