#include "server/cli/bench/random/random_model.h"

#include <sys/resource.h>

#include <cmath>
#include <csignal>
#include <fstream>

#include "engine/formats/matrix_edits.h"
#include "tests/unit/support/checkpoint_fixtures.h"

namespace spillway {
namespace {

using testing::HasSubstr;

std::vector<int32_t> OrderOf(const LinearWeights& linear) {
  const std::span<const int32_t> order = InputOrderOf(linear.matrix);
  return {order.begin(), order.end()};
}

std::vector<std::string> AffineFormats() {
  std::vector<std::string> formats = RandomModelFormats();
  for (const char* blocks : {"q4_k_m", "iq2_m", "nvfp4", "fp8"}) std::erase(formats, blocks);
  return formats;
}

TEST(RandomModel, OpensInEveryFormatWithCentredWeights) {
  const std::map<std::string, std::string> descriptions = {
      {"gptq", "GPTQ 4-bit group 128"},      {"gptq-act-order", "GPTQ 4-bit group 128 act-order"},
      {"gptq-2bit", "GPTQ 2-bit group 128"}, {"gptq-3bit", "GPTQ 3-bit group 128"},
      {"gptq-8bit", "GPTQ 8-bit group 128"}, {"awq", "AWQ 4-bit group 128"},
      {"hqq", "HQQ 4-bit group 64"},         {"hqq-axis0", "HQQ 4-bit group 64 axis 0"},
      {"float16", "dense float16"}};
  for (const std::string& format : AffineFormats()) {
    const TempFolder folder;
    ASSERT_EQ(Complaint(WriteRandomModel(folder.path(), {"tiny", format})), "OK");
    const OpenedModel model = OpenModel(folder.path()).value();
    EXPECT_EQ(model.weights_format, descriptions.at(format));
    EXPECT_THAT(model.warnings, testing::IsEmpty());
    EXPECT_EQ(model.source->spec().max_context, 32768);

    const Matrix up = model.source->ReadLayer(1).value().ffn.up.value().matrix;
    double sum = 0;
    double squares = 0;
    for (const float weight : Decoded(up)) {
      sum += weight;
      squares += weight * weight;
    }
    EXPECT_NEAR(squares / OutputsOf(up), 1, 0.1) << "each output keeps its input's variance";
    // Three deviations of the sum, if zero points shift groups of 128 by half a step either way.
    const int bits = model.dense ? 8 : std::get<QuantizedMatrix>(up).bits;
    const double code_variance = ((1 << 2 * bits) - 1) / 12.0;
    EXPECT_LT(std::abs(sum), 3 * std::sqrt(squares * (code_variance + 32) / code_variance));
  }
}

TEST(RandomModel, WithExpertsHasQueriesThatEqualTheirKeys) {
  for (const std::string& format : AffineFormats()) {
    const TempFolder folder;
    ASSERT_EQ(Complaint(WriteRandomModel(folder.path(), {"tiny-moe", format})), "OK");
    const LayerWeights layer = OpenModel(folder.path()).value().source->ReadLayer(0).value();
    for (int head = 0; head < 4; ++head) {
      EXPECT_EQ(Decoded(SliceOutputs(layer.mixer.inputs[0].matrix, head * 64, 64)),
                Decoded(SliceOutputs(layer.mixer.inputs[1].matrix, head / 2 * 64, 64)))
          << format;
    }
    EXPECT_THAT(Decoded(SliceOutputs(layer.mixer.output.value().matrix, 0, 1)),
                testing::Each(0.0F));
  }
}

TEST(RandomModel, SharesAPermutationBetweenReadersOfOneInput) {
  const TempFolder folder;
  ASSERT_TRUE(WriteRandomModel(folder.path(), {"tiny", "gptq-act-order"}).ok());
  const OpenedModel model = OpenModel(folder.path()).value();
  const LayerWeights layer = model.source->ReadLayer(0).value();
  EXPECT_EQ(OrderOf(layer.mixer.inputs[0]), OrderOf(layer.mixer.inputs[1]));
  EXPECT_EQ(OrderOf(layer.mixer.inputs[0]), OrderOf(layer.mixer.inputs[2]));
  EXPECT_EQ(OrderOf(layer.ffn.gate.value()), OrderOf(layer.ffn.up.value()));
  EXPECT_NE(OrderOf(layer.mixer.inputs[0]), OrderOf(layer.ffn.up.value()));
  EXPECT_NE(OrderOf(layer.mixer.inputs[0]), OrderOf(layer.mixer.output.value()));
  EXPECT_NE(OrderOf(layer.mixer.inputs[0]),
            OrderOf(model.source->ReadLayer(1).value().mixer.inputs[0]));
  EXPECT_FALSE(OrderOf(layer.ffn.down.value()).empty());
}

TEST(RandomModel, DependsOnTheSeedAndNotOnThreads) {
  const auto last_shard = [](uint64_t seed, int threads) {
    const TempFolder folder;
    EXPECT_TRUE(WriteRandomModel(folder.path(), {"tiny", "awq", seed, threads}).ok());
    return folder.Read("model-00004-of-00004.safetensors");
  };
  EXPECT_TRUE(last_shard(1, 1) == last_shard(1, 4));
  EXPECT_FALSE(last_shard(1, 1) == last_shard(2, 1));
}

TEST(RandomModel, LeavesOtherFilesAlone) {
  const TempFolder folder;
  const auto file = folder.Write("config.json", "mine");
  EXPECT_THAT(Complaint(WriteRandomModel(folder.path(), {"tiny"})), HasSubstr("is not empty"));
  EXPECT_THAT(Complaint(WriteRandomModel(file, {"tiny"})), HasSubstr("cannot use"));
  EXPECT_THAT(Complaint(WriteRandomModel(folder.path(), {"huge"})), HasSubstr("qwen2-7b"));
  EXPECT_THAT(Complaint(WriteRandomModel(folder.path(), {"tiny", "x"})), HasSubstr("awq"));
  EXPECT_EQ(folder.Read("config.json"), "mine");
}

TEST(RandomModel, LeavesNothingAfterAFailedWrite) {
  const TempFolder folder;
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit small{400000, usual.rlim_max};  // layers fit, and the embedding does not
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const auto result = WriteRandomModel(folder.path(), {.shape = "tiny", .threads = 8});
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_THAT(Complaint(result), HasSubstr("cannot write"));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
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
    const std::vector<float> router = Decoded(layer.ffn.router.value().matrix);
    for (size_t i = 0; i < router.size(); i += hidden) squares += router[i] * router[i];
    for (const Matrix& writer :
         {layer.mixer.output.value().matrix, model.source->ReadExpert(index, 5).value().down}) {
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

TEST(RandomModel, ExpertsAreReadInEveryFormatWithoutMappingTheirPages) {
  for (const std::string& format : AffineFormats()) {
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

}  // namespace
}  // namespace spillway
