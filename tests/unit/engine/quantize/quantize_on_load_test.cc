#include "engine/quantize/quantize_on_load.h"

#include <chrono>

#include "engine/quantize/methods/methods.h"
#include "tests/unit/support/checkpoint_fixtures.h"

namespace spillway {
namespace {

using testing::FieldsAre;
using testing::HasSubstr;

TEST(QuantizeOnLoad, ParsesTheFlag) {
  EXPECT_EQ(ParseQuantizeRequest("hqq").value().bits, 4);
  EXPECT_EQ(ParseQuantizeRequest("hqq:8").value().bits, 8);
  for (const char* text : {"", "gptq", "hqq:", "hqq:1", "hqq:9", "hqq:4x"}) {
    EXPECT_THAT(Complaint(ParseQuantizeRequest(text)), HasSubstr("2 to 8 bits"));
  }
}

TEST(QuantizeOnLoad, QuantizesTheLayersOnly) {
  for (const ToyModel& toy : {ToyModel::Llama(), ToyModel::Gpt2("")}) {
    const OpenedModel dense = toy.Open().value();
    OpenedModel model = QuantizeOnLoad(toy.Open().value(), {.bits = 3}).value();
    EXPECT_EQ(model.weights_format, "HQQ 3-bit group 64, quantized from dense float32");
    const LayerWeights layer = model.source->ReadLayer(1).value();
    std::vector linears = {layer.mixer.inputs[0], layer.mixer.inputs[1],
                           layer.mixer.inputs[2], layer.mixer.output.value(),
                           layer.ffn.up.value(),  layer.ffn.down.value()};
    if (layer.ffn.gate) linears.push_back(*layer.ffn.gate);
    size_t saved = 0;
    for (const LinearWeights& linear : linears) {
      const auto& matrix = std::get<QuantizedMatrix>(linear.matrix);
      EXPECT_EQ(matrix.bits, 3);
      saved += matrix.outputs * matrix.inputs * (16 - 3) / 8 - 4 * matrix.scales.size();
    }
    EXPECT_EQ(model.source->EstimateBytes(), dense.source->EstimateBytes() - 2 * saved);
    EXPECT_EQ(layer.ffn.up.value().bias, dense.source->ReadLayer(1).value().ffn.up.value().bias);
    const OuterWeights outer = model.source->ReadOuter().value();
    EXPECT_TRUE(!outer.head || std::holds_alternative<DenseMatrix>(outer.head->matrix));
    EXPECT_THAT(Complaint(QuantizeOnLoad(std::move(model), {})), HasSubstr("already quantized"));
  }
}

TEST(QuantizeOnLoad, QuantizesExpertsButNotRouters) {
  const OpenedModel dense = ToyModel::Qwen2Moe().Open().value();
  const OpenedModel model =
      QuantizeOnLoad(ToyModel::Qwen2Moe().Open().value(), {.bits = 8}).value();
  EXPECT_THAT(model.source->EncodingOfExperts(1),
              FieldsAre(PackedEncoding{8, 64, 0}, PackedEncoding{8, 64, 0}, false, std::nullopt));
  const Matrix down = model.source->ReadExpert(1, 2).value().down;
  const Matrix original = dense.source->ReadExpert(1, 2).value().down;
  EXPECT_EQ(Decoded(down), Decoded(QuantizeHqqOnCpu(original, 8, 64).value()));
  EXPECT_NE(Decoded(down), Decoded(original));

  const LayerWeights layer = model.source->ReadLayer(1).value();
  EXPECT_TRUE(std::holds_alternative<QuantizedMatrix>(layer.ffn.up.value().matrix));
  EXPECT_TRUE(std::holds_alternative<DenseMatrix>(layer.ffn.router.value().matrix));
  EXPECT_TRUE(std::holds_alternative<DenseMatrix>(layer.ffn.shared_expert_gate.value().matrix));
  // Each of 14,592 weights saves a byte, and each of 432 rows gains a scale and a zero.
  EXPECT_EQ(dense.source->EstimateBytes() - model.source->EstimateBytes(), 14592 - 4 * 432U);
  EXPECT_EQ(
      Complaint(
          QuantizeOnLoad(ToyModel::FusedMixtral().Open().value(), {}).value().source->ReadLayer(1)),
      "OK");
}

TEST(QuantizeOnLoad, TheFingerprintFollowsTheBitsAndEveryChangeToTheFiles) {
  const TempFolder folder;
  const auto file = folder.path() / "model.safetensors";
  ToyModel toy = ToyModel::Mixtral();
  const auto open = [&] { return OpenModel(folder.path()).value(); };
  toy.WriteTo(folder);
  std::vector seen = {open().source->Fingerprint()};
  EXPECT_EQ(open().source->Fingerprint(), seen.front());
  const auto expect_new = [&](const OpenedModel& model) {
    EXPECT_THAT(seen, testing::Not(testing::Contains(model.source->Fingerprint())));
    seen.push_back(model.source->Fingerprint());
  };
  expect_new(QuantizeOnLoad(open(), {.bits = 3}).value());
  expect_new(QuantizeOnLoad(open(), {.bits = 4}).value());
  const auto time = std::filesystem::last_write_time(file) + std::chrono::seconds(2);
  std::filesystem::last_write_time(file, time);
  expect_new(open());
  toy.config["quantization_config"] = R"({"checkpoint_format": "gptq_v2"})";
  folder.Write("config.json", JsonObject(toy.config));
  expect_new(open());
  const auto newer = folder.Write("newer", folder.Read("model.safetensors"));
  std::filesystem::last_write_time(newer, time);
  std::filesystem::rename(newer, file);
  expect_new(open());
}

}  // namespace

}  // namespace spillway
