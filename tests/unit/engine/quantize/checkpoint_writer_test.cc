#include "engine/quantize/output/checkpoint_writer.h"

#include <sys/resource.h>

#include <csignal>
#include <numeric>
#include <set>

#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/config_file.h"
#include "engine/checkpoint/weights_names.h"
#include "engine/quantize/output/packing.h"
#include "tests/unit/support/import_module.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

std::string HeldConfig() { return fmt::format("{}/config.json", kUnverifiedFolder); }

std::set<std::string> FilesUnder(const TempFolder& folder) {
  std::set<std::string> names;
  for (const auto& entry : fs::recursive_directory_iterator(folder.path())) {
    if (!entry.is_directory()) names.insert(entry.path().lexically_relative(folder.path()));
  }
  return names;
}

std::string BytesIn(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.Aligned().get()), tensor.bytes};
}

Tensor RandomTensor(std::mt19937& random, const std::string& type, int64_t count) {
  std::vector<uint32_t> words(count * ElementBytes(type).value() / 4 + 1);
  std::ranges::generate(words, std::ref(random));
  return TensorHolding(type, {count}, std::move(words));
}

// Every code is 0, and the order is reversed if asked.
QuantizedMatrix BlankMatrix(int outputs, int inputs, int bits, int group_size, bool reversed) {
  QuantizedMatrix matrix{outputs, inputs, bits, group_size};
  const auto codes = std::make_shared<std::vector<uint32_t>>(matrix.code_rows() * outputs);
  matrix.codes = {codes, codes->data()};
  matrix.scales.assign(matrix.groups() * outputs, 1);
  matrix.zeros.assign(matrix.scales.size(), 2);
  for (int input = inputs - 1; reversed && input >= 0; --input) matrix.input_order.push_back(input);
  return matrix;
}

// Packs every matrix in the layers that the layout can hold, except routers.
absl::Status Rewrite(const TempFolder& source, const TempFolder& target, const OutputFormat& format,
                     size_t shard_bytes = 1 << 20) {
  CheckpointWriter writer(target.path(), format, shard_bytes);
  const TensorMap tensors = ReadCheckpoint(source.path()).value();
  for (const auto& [name, tensor] : tensors) {
    const std::string module = name.substr(0, name.rfind('.'));
    const int outputs = static_cast<int>(tensor.MatrixSize(0));
    const int inputs = static_cast<int>(tensor.MatrixSize(1));
    const bool linear = outputs > 0 && !module.ends_with("embed_tokens");
    std::optional<Precision> precision;
    if (linear && module.starts_with("model.layers") && !module.ends_with("gate")) {
      const bool routed = module.find(".experts.") != std::string::npos;
      precision =
          FitPrecision(format.layout, outputs, inputs, routed ? format.experts : format.layers);
    }
    if (!precision) {
      if (linear) writer.NoteDense(module);
      SPILLWAY_RETURN_IF_ERROR(writer.AddTensor(name, tensor));
      continue;
    }
    int size = GroupSpan(*precision, inputs);
    size = format.layout == OutputLayout::kHqq ? std::gcd(size, inputs) : std::min(size, inputs);
    SPILLWAY_RETURN_IF_ERROR(writer.AddPacked(
        module, BlankMatrix(outputs, inputs, precision->bits, size, format.act_order), *precision,
        nullptr));
  }
  return writer.Finish({source.path()}).status();
}

TEST(CheckpointWriter, KeepsAnyTensorsWholeAndAlignedInShardsOfAnySize) {
  std::mt19937 random(84);
  const TempFolder source;
  source.Write("config.json", "{}");
  // The header's room is too small, too large and about right.
  for (const size_t shard_bytes : {1, 3000, 40000, 6 << 20, 1 << 30}) {
    const TempFolder target;
    CheckpointWriter writer(target.path(), {}, shard_bytes);
    TensorMap given;
    for (int i = 0; i < 150; ++i) {
      const std::array types = {"U8", "F16", "I32", "I64"};
      const int count = i == 70 ? 5 << 18 : Between(random, 0, 9) * (i % 3 == 0 ? 64 : 1);
      const std::string name = fmt::format("tensor \"{}\"", i);
      given[name] = RandomTensor(random, types[i % 4], count);
      ASSERT_TRUE(writer.AddTensor(name, given[name]).ok());
    }
    size_t file_bytes = writer.Finish({source.path()}).value();

    const TensorMap read = ReadCheckpoint(target.path()).value();
    ASSERT_EQ(read.size(), given.size());
    std::map<const WatchedFile*, int> tensors_in;
    for (const auto& [name, tensor] : read) {
      EXPECT_EQ(tensor.type, given[name].type);
      EXPECT_EQ(tensor.shape, given[name].shape);
      EXPECT_TRUE(BytesIn(tensor) == BytesIn(given[name])) << name;
      EXPECT_EQ(tensor.file_offset % ElementBytes(tensor.type).value(), 0);
      ++tensors_in[tensor.file.get()];
    }
    for (const auto& [file, count] : tensors_in) {
      EXPECT_TRUE(count == 1 || file->size() <= shard_bytes);
      file_bytes -= file->size();
    }
    EXPECT_EQ(file_bytes, 0);
    EXPECT_EQ(FilesUnder(target).contains("model.safetensors"), tensors_in.size() == 1);
    EXPECT_EQ(FilesUnder(target).contains("model.safetensors.index.json"), tensors_in.size() > 1);
  }
}

TEST(CheckpointWriter, GathersAStridedTensorAndRefusesARepeatedName) {
  const TempFolder source;
  source.Write("config.json", "{}");
  const TempFolder target;
  CheckpointWriter writer(target.path(), {}, 1 << 30);
  for (const int64_t rows : {3, 1200}) {  // kept for the end, and written in two pieces
    std::vector<int32_t> values(rows * 1000);
    std::iota(values.begin(), values.end(), 0);
    Tensor transposed = TensorHolding("I32", {rows, 1000}, std::move(values));
    transposed.strided = std::make_shared<StridedView>(StridedView{{rows, 1000}, {1, rows}});
    ASSERT_TRUE(writer.AddTensor(std::to_string(rows), transposed).ok());
  }
  EXPECT_THAT(MessageOf(writer.AddTensor("3", TensorHolding("I32", {}, std::vector{1}))),
              HasSubstr("two tensors named 3"));
  ASSERT_EQ(Complaint(writer.Finish({source.path()})), "OK");
  const TensorMap read = ReadCheckpoint(target.path()).value();
  for (const auto& [name, tensor] : read) {
    const auto words = tensor.Words();
    for (int64_t i = 0; i < tensor.shape[0] * 1000; ++i) {
      ASSERT_EQ(words.get()[i], i % 1000 * tensor.shape[0] + i / 1000);
    }
  }
}

TEST(CheckpointWriter, WritesConfigsThatAgreeWithTheTensors) {
  const std::vector<OutputFormat> formats = {
      {.layout = OutputLayout::kGptq, .layers = {4, 24}, .experts = {4, 48}, .act_order = true},
      {.layout = OutputLayout::kGptq, .layers = {8, 32}, .experts = {8, 32}, .act_order = true},
      {.layout = OutputLayout::kGptqV2, .layers = {3, kOneGroup}, .experts = {2, 16}},
      {.layout = OutputLayout::kAwqGemm, .layers = {4, 16}, .experts = {4, 16}},
      {.layout = OutputLayout::kHqq, .layers = {4, 64}, .experts = {4, 64}},
      {.layout = OutputLayout::kHqq, .layers = {3, kOneGroup}, .experts = {2, 16}}};
  for (ToyModel model : {ToyModel::Llama(), ToyModel::Mixtral(), ToyModel::Qwen2Moe()}) {
    model.config["quantization_config"] = R"({"quant_method": "fp8", "stale": 1})";
    model.other_files["quant_config.json"] = R"({"w_bit": 5})";
    const TempFolder source;
    model.WriteTo(source);
    for (const OutputFormat& format : formats) {
      SCOPED_TRACE(fmt::format("{} {}", model.config["model_type"], &format - formats.data()));
      const TempFolder target;
      ASSERT_EQ(MessageOf(Rewrite(source, target, format, 12000)), "");
      EXPECT_THAT(Complaint(OpenModel(target.path())), HasSubstr("has not finished"));
      EXPECT_THAT(Complaint(OpenModel(target.path(), source.path())), HasSubstr("not finished"));
      const auto opened = OpenModel(target.path(), target.path() / kUnverifiedFolder);
      ASSERT_EQ(Complaint(opened), "OK");
      EXPECT_FALSE(opened->dense);
      EXPECT_THAT(opened->warnings, IsEmpty());
      for (const MatrixGroup& group : opened->matrices) EXPECT_EQ(group.claim, "") << group.role;

      std::map<std::string, const WatchedFile*> shard_of;
      const TensorMap tensors = ReadCheckpoint(target.path()).value();
      for (const auto& [name, tensor] : tensors) {
        const auto module = shard_of.emplace(name.substr(0, name.rfind('.')), tensor.file.get());
        EXPECT_EQ(module.first->second, tensor.file.get()) << name;
      }
    }
  }
}

TEST(CheckpointWriter, KeepsTheConfigsOrderAndReplacesOldSettings) {
  const TempFolder source;
  ToyModel::Llama().WriteTo(source);
  source.Write("config.json", R"({"zebra": Infinity, "quantization_config": {"stale": 1},
      "text_config": {"dtype": "float32", "quantization_config": {"stale": 2}},
      "compression_config": {"stale": 3}, "torch_dtype": "float32", "apple": 1e-06})");
  const TempFolder target;
  const OutputFormat format{.layers = {4, 32}, .act_order = true, .model_type = DType::kBF16};
  ASSERT_TRUE(Rewrite(source, target, format).ok());
  const std::string text = target.Read(HeldConfig());
  EXPECT_THAT(text,
              testing::ContainsRegex("zebra.*text_config.*bfloat16.*bfloat16.*apple.: 1e-06"));
  EXPECT_THAT(text, Not(HasSubstr("stale")));
  const ConfigFile settings = ConfigFile::Read(target.path() / "quantize_config.json").value();
  EXPECT_EQ(settings.Bool("desc_act"), false) << "every packed matrix has one group";
}

TEST(CheckpointWriter, TakesFromTheBaseOnlyWhatTheModelLacks) {
  const TempFolder model;
  const TempFolder base;
  for (const char* name : {"tokenizer.model", "generation_config.json", "quantize_config.json",
                           "model.safetensors.index.json", "pytorch_model.bin", "README.md"}) {
    model.Write(name, "own");
  }
  fs::create_symlink(base.Write("blob", "linked"), model.path() / "LICENSE.txt");
  fs::create_directory(base.path() / "additional_chat_templates");
  for (const char* name : {"tokenizer.json", "generation_config.json", "preprocessor_config.json",
                           "additional_chat_templates/tool_use.jinja"}) {
    base.Write(name, "base");
  }
  base.Write("config.json", R"({"model_type": "llama"})");
  base.Write("tokenizer_config.json", R"({"chat_template": "{{ messages }}"})");

  const TempFolder target;
  CheckpointWriter writer(target.path(), {.layout = OutputLayout::kHqq}, 1000);
  ASSERT_TRUE(writer.AddTensor("x", TensorHolding("I32", {}, std::vector{1})).ok());
  ASSERT_EQ(Complaint(writer.Finish({model.path(), base.path()})), "OK");
  EXPECT_THAT(FilesUnder(target),
              testing::UnorderedElementsAre(HeldConfig(), "model.safetensors", "tokenizer.model",
                                            "generation_config.json", "preprocessor_config.json",
                                            "LICENSE.txt", "chat_template.jinja",
                                            "additional_chat_templates/tool_use.jinja"));
  EXPECT_EQ(target.Read("generation_config.json"), "own");
  EXPECT_EQ(target.Read("chat_template.jinja"), "{{ messages }}");
  EXPECT_EQ(target.Read("LICENSE.txt"), "linked");
  EXPECT_FALSE(fs::is_symlink(target.path() / "LICENSE.txt"));
}

TEST(CheckpointWriter, ReportsAFullDiskAtAnyPoint) {
  const TempFolder source;
  ToyModel::Mixtral().WriteTo(source);
  source.Write("tokenizer.json", std::string(20000, ' '));
  const OutputFormat format{.layers = {4, 32}, .experts = {4, 32}};
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  std::set<std::string> failed_in;
  for (rlim_t limit = 0; limit < 20000; limit += 997) {
    const TempFolder target;
    const rlimit small{limit, usual.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
    const std::string message = MessageOf(Rewrite(source, target, format, 5000));
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_THAT(message, testing::StartsWith("cannot write"));
    EXPECT_FALSE(FilesUnder(target).contains(HeldConfig()));
    failed_in.insert(message.substr(message.rfind('/') + 1, 5));
  }
  std::signal(SIGXFSZ, handler);
  EXPECT_THAT(failed_in, testing::ElementsAre("model", "shard", "token"));
}

}  // namespace
}  // namespace spillway
