#include "tests/unit/support/naive_packer.h"

namespace spillway {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int kToyHidden = ToyModel::kHidden;

LayerWeights FirstLayer(const ToyModel& model) {
  return model.Open().value().source->ReadLayer(0).value();
}

OuterWeights OuterOf(const ToyModel& model) {
  return model.Open().value().source->ReadOuter().value();
}

TEST(OpenModel, OpensAFolderOrAWeightsFile) {
  const ToyModel toy = ToyModel::Llama();
  const TempFolder folder;
  const auto file = folder.Write("any.safetensors", SafetensorsBytes(toy.tensors));
  EXPECT_THAT(Complaint(OpenModel(file)), HasSubstr("has no config.json"));
  EXPECT_THAT(Complaint(OpenModel(folder.Write("m.onnx", "ONNX"))), HasSubstr("m.onnx is not"));
  EXPECT_THAT(Complaint(OpenModel(folder.path() / "absent")), HasSubstr("does not exist"));
  folder.Write("config.json", JsonObject(toy.config));
  for (const std::filesystem::path& path : {folder.path(), file}) {
    const OpenedModel model = OpenModel(path).value();
    EXPECT_EQ(model.Description(), "Llama, 2 layers, dense float32");
    EXPECT_EQ(model.folder, folder.path());
    EXPECT_TRUE(model.dense);
    EXPECT_THAT(model.warnings, IsEmpty());
    // 2 tables of 320 weights, 2 layers of 7680, and 5 norms of 32 floats.
    EXPECT_EQ(model.source->EstimateBytes(), 2 * (640 + 15360) + 4 * 160U);
  }
}

TEST(OpenModel, OutlivesAFileThatIsCutUnderItsMapping) {
  const TempFolder folder;
  ToyModel::Llama().WriteTo(folder);
  const OpenedModel model = OpenModel(folder.path()).value();
  const Matrix up = model.source->ReadLayer(1).value().ffn.up.value().matrix;
  EXPECT_TRUE(CheckUnchanged(model.source->files()).ok());
  std::filesystem::resize_file(folder.path() / "model.safetensors", 0);
  EXPECT_THAT(Decoded(up), testing::Each(0));
  EXPECT_THAT(MessageOf(CheckUnchanged(model.source->files())), HasSubstr("was cut short"));
}

TEST(OpenModel, SumsUpMissingAndMisshapenTensors) {
  ToyModel toy = ToyModel::Llama();
  toy.config["num_hidden_layers"] = "3";
  EXPECT_THAT(Complaint(toy.Open()),
              AllOf(HasSubstr("9 tensors missing (model.layers.2.input_layernorm.weight, "),
                    HasSubstr("k_proj.weight, ...); ")));
  toy.config["num_hidden_layers"] = "2";
  toy.config["intermediate_size"] = "50";
  EXPECT_THAT(Complaint(toy.Open()), AllOf(HasSubstr("6 tensors of the wrong shape"),
                                           HasSubstr("is [48, 32] instead of [50, 32]")));
  toy.config["model_type"] = R"("qwen2")";
  EXPECT_THAT(Complaint(toy.Open()), HasSubstr("missing (model.layers.0.self_attn.q_proj.bias"));
}

TEST(OpenModel, WarnsOfTensorsThatTheConfigLeavesOut) {
  ToyModel toy = ToyModel::Llama();
  toy.config["num_hidden_layers"] = "1";
  EXPECT_THAT(toy.Open().value().warnings, ElementsAre(HasSubstr("ignoring 9 tensors")));
}

TEST(OpenModel, IgnoresStrayBuffersAndZeroBiasesButAppliesOthers) {
  ToyModel toy = ToyModel::Llama();
  const std::string attention = "model.layers.0.self_attn.";
  toy.tensors[attention + "rotary_emb.inv_freq"] = CountingTensor({4});
  toy.tensors[attention + "q_proj.bias"] = FloatTensor({32}, std::vector<float>(32));
  toy.tensors[attention + "o_proj.bias"] = CountingTensor({32});
  EXPECT_THAT(toy.Open().value().warnings, IsEmpty());
  EXPECT_THAT(FirstLayer(toy).mixer.inputs[0].bias, IsEmpty());
  EXPECT_EQ(FirstLayer(toy).mixer.output.value().bias.at(31), 32);
}

TEST(OpenModel, ServesDenseWeightsWhateverTheConfigClaims) {
  for (const char* claim : {R"({"bits": 4, "quant_method": "gptq"})", R"({"quant_method": "x"})"}) {
    ToyModel toy = ToyModel::Llama();
    toy.config["quantization_config"] = claim;
    const OpenedModel model = toy.Open().value();
    EXPECT_TRUE(model.dense);
    EXPECT_THAT(model.warnings, ElementsAre(HasSubstr("serving them as dense")));
  }
}

TEST(OpenModel, TakesQuantizationSettingsFromAnyOneFile) {
  std::mt19937 random(11);
  const PlainQuantized plain = RandomQuantized(random, kToyHidden, kToyHidden, 4, 16, true);
  const std::string settings = R"({"bits": 4, "checkpoint_format": "gptq_v2"})";
  for (const std::string file : {"config.json", "quantize_config.json", "quant_config.json"}) {
    ToyModel toy = ToyModel::Llama();
    PackGptq(plain, ZeroStyle::kVersion2, "model.layers.0.self_attn.q_proj", toy.tensors);
    if (file == "config.json") {
      toy.config["quantization_config"] = settings;
    } else {
      toy.other_files[file] = settings;
    }
    EXPECT_EQ(toy.Open().value().weights_format, "GPTQ 4-bit group 16 act-order");
    EXPECT_EQ(Decoded(FirstLayer(toy).mixer.inputs[0].matrix), plain.Weights());
  }
}

TEST(OpenModel, WarnsOfAGroupSizeThatTheWeightsLack) {
  std::mt19937 random(13);
  ToyModel toy = ToyModel::Llama();
  PackAwq(RandomQuantized(random, ToyModel::kFfn, kToyHidden, 4, 16), "model.layers.0.mlp.up_proj",
          toy.tensors);
  toy.config["quantization_config"] = R"({"bits": 4, "group_size": 16})";
  EXPECT_THAT(toy.Open().value().warnings, IsEmpty());
  toy.config["quantization_config"] = R"({"bits": 4, "group_size": 8})";
  EXPECT_THAT(toy.Open().value().warnings,
              ElementsAre(HasSubstr("size 8, but the weights have 16")));
}

TEST(OpenModel, DecidesTheFormatOfEachMatrixAndOfTheHead) {
  std::mt19937 random(12);
  const PlainQuantized up = RandomQuantized(random, ToyModel::kFfn, kToyHidden, 4, 16);
  const PlainQuantized head = RandomQuantized(random, ToyModel::kVocabulary, kToyHidden, 8, 32);
  ToyModel toy = ToyModel::Llama();
  toy.config["tie_word_embeddings"] = "true";
  toy.config["quantization_config"] = R"({"bits": 4})";
  PackAwq(up, "model.layers.0.mlp.up_proj", toy.tensors);
  PackGptq(head, ZeroStyle::kMinusOneByField, "lm_head", toy.tensors);
  const OpenedModel model = toy.Open().value();
  EXPECT_FALSE(model.dense);
  EXPECT_THAT(model.weights_format, HasSubstr("and 1 other format"));
  EXPECT_THAT(model.warnings, ElementsAre(HasSubstr("says 4 bits, but the weights have 8")));
  EXPECT_EQ(Decoded(FirstLayer(toy).ffn.up.value().matrix), up.Weights());
  EXPECT_TRUE(std::holds_alternative<DenseMatrix>(FirstLayer(toy).ffn.down.value().matrix));
  EXPECT_EQ(Decoded(OuterOf(toy).head.value().matrix), head.Weights());

  toy.tensors["model.layers.0.mlp.other.act.scales"] = CountingTensor({ToyModel::kFfn});
  EXPECT_THAT(Complaint(toy.Open()), HasSubstr("scaled activations"));
}

TEST(OpenModel, TiesTheHeadHoweverThePairIsStored) {
  ToyModel toy = ToyModel::Llama();
  toy.config["tie_word_embeddings"] = "true";
  EXPECT_TRUE(OuterOf(toy).head.has_value()) << "a head that differs is used";
  toy.tensors["lm_head.weight"] = toy.tensors["model.embed_tokens.weight"];
  for (const char* dropped : {"neither", "lm_head.weight", "model.embed_tokens.weight"}) {
    ToyModel copy = toy;
    copy.tensors.erase(dropped);
    EXPECT_FALSE(OuterOf(copy).head.has_value()) << dropped;
    EXPECT_EQ(Decoded(OuterOf(copy).embedding)[5], 6);
  }
  toy.config.erase("tie_word_embeddings");
  toy.tensors.erase("lm_head.weight");
  EXPECT_THAT(Complaint(toy.Open()), HasSubstr("1 tensor missing (lm_head.weight)"));
}

TEST(OpenModel, TransposesAndSplitsGpt2sMatrices) {
  for (const char* prefix : {"", "transformer."}) {
    const ToyModel toy = ToyModel::Gpt2(prefix);
    EXPECT_THAT(toy.Open().value().warnings, IsEmpty());
    EXPECT_EQ(OuterOf(toy).position_embedding.value().outputs, 6);
    const LayerWeights layer = FirstLayer(toy);
    // The stored [input][output] element holds its own index. This is output 3 and input 5.
    EXPECT_EQ(Decoded(layer.mixer.inputs[2].matrix)[3 * kToyHidden + 5], 5 * 96 + 64 + 3);
    EXPECT_EQ(Decoded(layer.ffn.down.value().matrix)[3 * 128 + 5], 5 * kToyHidden + 3);
    EXPECT_EQ(layer.mixer.inputs[1].bias.at(0), 33);
    EXPECT_EQ(layer.ffn.norm.bias.at(1), 2);
    EXPECT_FALSE(layer.ffn.gate.has_value());
  }
}

TEST(OpenModel, TakesGenerationDefaultsKeyByKey) {
  ToyModel toy = ToyModel::Llama();
  toy.config.insert({{"eos_token_id", "2"}, {"temperature", "0.25"}, {"top_k", "5"}});
  EXPECT_THAT(toy.Open().value().generation.eos_token_ids, ElementsAre(2));
  toy.other_files["generation_config.json"] = R"({"eos_token_id": [7, 3, 7, 10], "top_k": -1,
      "do_sample": true, "top_p": 1.5, "min_p": null, "repetition_penalty": 1.5,
      "max_new_tokens": 64})";
  const OpenedModel model = toy.Open().value();
  EXPECT_THAT(model.generation.eos_token_ids, ElementsAre(7, 3));
  EXPECT_EQ(model.generation.temperature, 0.25F);
  EXPECT_EQ(model.generation.top_k, 0);
  EXPECT_EQ(model.generation.max_new_tokens, 64);
  EXPECT_EQ(model.generation.do_sample, true);
  EXPECT_EQ(model.generation.top_p, std::nullopt);
  EXPECT_EQ(model.generation.min_p, std::nullopt);
  EXPECT_EQ(model.generation.repetition_penalty, 1.5F);
  EXPECT_THAT(model.warnings, ElementsAre(HasSubstr("top_p"), HasSubstr("eos_token_id of 10")));

  toy.other_files["generation_config.json"] = R"({"temperature": "hot"})";
  EXPECT_THAT(Complaint(toy.Open()), HasSubstr("generation_config.json: temperature"));
}

}  // namespace
}  // namespace spillway
