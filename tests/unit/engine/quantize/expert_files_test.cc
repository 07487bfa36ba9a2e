#include <chrono>
#include <cmath>
#include <fstream>

#include "engine/checkpoint/buffer_pool.h"
#include "engine/quantize/quantize_on_load.h"
#include "server/cli/bench/random/random_model.h"
#include "tests/unit/support/checkpoint_fixtures.h"

namespace spillway {
namespace {

using testing::HasSubstr;

// The resident pages of this process's mappings of the files in `folder`.
size_t MappedKibibytes(const std::filesystem::path& folder) {
  std::ifstream mappings("/proc/self/smaps");
  size_t total = 0;
  bool inside = false;
  for (std::string line; std::getline(mappings, line);) {
    if (line.find(folder.string()) != std::string::npos) inside = true;
    if (inside && line.starts_with("Rss:")) {
      total += std::stoul(line.substr(4));
      inside = false;
    }
  }
  return total;
}

TEST(ExpertFiles, AreReadWithoutMappingTheirPages) {
  for (const std::string& format : RandomModelFormats()) {
    const TempFolder folder;
    ASSERT_EQ(Complaint(WriteRandomModel(folder.path(), {"tiny-moe", format})), "OK");
    const OpenedModel model = OpenModel(folder.path()).value();
    EXPECT_THAT(model.warnings, testing::IsEmpty());
    const ExpertEncoding encoding = model.source->EncodingOfExperts(2);
    const Matrix up = model.source->ReadExpert(2, 0).value().up;
    const int bits = model.dense ? 16 : std::get<QuantizedMatrix>(up).bits;
    EXPECT_EQ(encoding.gate_and_up.bits, bits);
    EXPECT_EQ(encoding.down.bits, bits);
    EXPECT_EQ(encoding.has_input_order, format == "gptq-act-order");
    const size_t before = MappedKibibytes(folder.path());
    EXPECT_GT(before, 0U) << "the headers are mapped";
    for (int expert = 0; expert < model.source->spec().experts.count; ++expert) {
      const ExpertWeights weights = model.source->ReadExpert(2, expert).value();
      EXPECT_NE(Decoded(weights.gate), Decoded(weights.up));
    }
    EXPECT_LE(MappedKibibytes(folder.path()), before);
  }
}

TEST(ExpertFiles, FailToReadOnceCutShort) {
  const TempFolder folder;
  ToyModel::Mixtral().WriteTo(folder);
  const OpenedModel model = OpenModel(folder.path()).value();
  std::filesystem::resize_file(folder.path() / "model.safetensors", 100);
  EXPECT_THAT(Complaint(model.source->ReadExpert(1, 2)), HasSubstr("was cut short"));
}

TEST(ExpertFiles, HaveAFingerprintThatFollowsEveryChange) {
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

TEST(BufferPool, ReusesOnlyIdleBuffersOfTheSameSize) {
  auto pool = std::make_shared<BufferPool>();
  const std::shared_ptr<uint32_t> held = pool->TakeWords(100);
  const uint32_t* returned = pool->TakeWords(100).get();
  EXPECT_NE(returned, held.get());
  EXPECT_NE(pool->TakeWords(101).get(), returned);
  EXPECT_EQ(pool->TakeWords(100).get(), returned);
  held.get()[99] = 7;
  pool.reset();
  EXPECT_EQ(held.get()[99], 7U);
}

TEST(RandomModel, PutsTheSkewOnAChannelThatNothingWrites) {
  const TempFolder folder;
  ASSERT_TRUE(WriteRandomModel(folder.path(), {.shape = "tiny-moe", .skew = 2}).ok());
  const OpenedModel model = OpenModel(folder.path()).value();
  const size_t hidden = model.source->spec().hidden_size;
  EXPECT_EQ(Decoded(model.source->ReadOuter().value().embedding).at(1000 * hidden), 1);
  double squares = 0;
  for (int index = 0; index < 3; ++index) {
    const LayerWeights layer = model.source->ReadLayer(index).value();
    const std::vector<float> router = Decoded(layer.router.value().matrix);
    for (size_t i = 0; i < router.size(); i += hidden) squares += router[i] * router[i];
    for (const Matrix& writer :
         {layer.mixer.output.matrix, model.source->ReadExpert(index, 5).value().down}) {
      std::vector<float> row(InputsOf(writer));
      DecodeRow(writer, 0, row.data());
      EXPECT_THAT(row, testing::Each(0));
    }
  }
  EXPECT_NEAR(std::sqrt(squares / 48), 2, 0.6);  // three standard errors

  EXPECT_THAT(Complaint(WriteRandomModel(folder.path(), {.shape = "tiny", .skew = 1})),
              HasSubstr("has no experts"));
  for (const double skew : {-1.0, 5.0, std::nan("")}) {
    EXPECT_THAT(Complaint(WriteRandomModel(folder.path(), {.shape = "tiny-moe", .skew = skew})),
                HasSubstr("from 0 to 4"));
  }
}

}  // namespace
}  // namespace spillway
