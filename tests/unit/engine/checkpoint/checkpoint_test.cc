#include "engine/checkpoint/checkpoint.h"

#include <sys/stat.h>

#include <random>

#include "tests/unit/support/checkpoint_fixtures.h"

namespace spillway {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Key;

absl::StatusOr<TensorMap> ReadFileBytes(const std::string& bytes) {
  return ReadCheckpoint(TempFolder().Write("weights.safetensors", bytes));
}

std::string FileWith(const std::string& tensor) {
  return SafetensorsBytes({{tensor, CountingTensor({2})}});
}

std::string IndexOf(const JsonMembers& weight_map) {
  return JsonObject({{"weight_map", JsonObject(weight_map)}});
}

TEST(Safetensors, CopiesOnlyUnalignedData) {
  for (size_t misalignment = 0; misalignment < 8; ++misalignment) {
    const auto tensors =
        ReadFileBytes(SafetensorsBytes({{"a", CountingTensor({1, 3})}}, misalignment));
    const Tensor& tensor = tensors.value().at("a");
    EXPECT_THAT(tensor.shape, ElementsAre(1, 3));
    EXPECT_THAT(tensor.Floats(), ElementsAre(1, 2, 3));
    const std::shared_ptr<const void> aligned = tensor.Aligned();
    EXPECT_EQ(aligned.get() == tensor.data.get(), misalignment % 4 == 0);
    EXPECT_EQ(static_cast<const float*>(aligned.get())[2], 3);
  }
}

TEST(Safetensors, TakesScalarsEmptyTensorsAndUnknownTypes) {
  const auto tensors = ReadFileBytes(SafetensorsBytes({{"empty", CountingTensor({4, 0})},
                                                       {"scalar", CountingTensor({})},
                                                       {"strange", {"F4", {4}, "ab"}}}));
  EXPECT_THAT(tensors.value().at("scalar").Floats(), ElementsAre(1));
  EXPECT_EQ(tensors->at("empty").bytes, 0U);
  EXPECT_EQ(tensors->at("strange").FloatType(), std::nullopt);
}

TEST(Safetensors, RefusesAFileCutAnywhere) {
  const std::string whole = FileWith("a");
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT(Complaint(ReadFileBytes(whole.substr(0, size))),
                HasSubstr("weights.safetensors is cut short"));
  }
}

TEST(Safetensors, RefusesBadHeaders) {
  const auto entry = [](const std::string& shape, const std::string& offsets) {
    return JsonObject({{"dtype", "\"F32\""}, {"shape", shape}, {"data_offsets", offsets}});
  };
  const std::map<std::string, std::string> cases = {
      {"7", "malformed"},
      {"[]", "malformed"},
      {R"({"dtype": 1, "shape": [2], "data_offsets": [0, 8]})", "malformed"},
      {entry("[-2]", "[0, 8]"), "malformed"},
      {entry("[2]", "[8, 0]"), "malformed"},
      {entry("[2]", "[0]"), "malformed"},
      {entry("[2]", "[0, 18446744073709551615]"), "malformed"},
      {entry("[2]", "[0, 9223372036854775807]"), "cut short"},
      {entry("[3]", "[0, 8]"), "contradicts its shape"},
      {entry("[4611686018427387906]", "[0, 8]"), "contradicts its shape"},  // wraps to 8 bytes
      {entry("[2]", "[0, 8]") + ", \"b\": " + entry("[2]", "[4, 12]"), "overlap"},
      {std::string(100000, '['), "nests deeper"}};
  for (const auto& [text, cause] : cases) {
    const std::string file = WithHeader("{\"a\": " + text + "}", std::string(16, '\0'));
    EXPECT_THAT(Complaint(ReadFileBytes(file)), HasSubstr(cause));
  }
  EXPECT_THAT(Complaint(ReadFileBytes("<!DOCTYPE html>")), HasSubstr("not a safetensors file"));
  EXPECT_THAT(Complaint(ReadFileBytes("version https://git-lfs.github.com/spec/v1\noid")),
              HasSubstr("git lfs pull"));
}

TEST(Safetensors, DamagedHeadersNeverYieldATensorOutsideTheFile) {
  const std::string whole =
      SafetensorsBytes({{"a", CountingTensor({2, 3})}, {"b", CountingTensor({5})}});
  const std::string replacements = "0123456789-.e[]{},:\"";
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < 500; ++trial) {
    std::string bytes = whole;
    bytes[random() % bytes.size()] = replacements[random() % replacements.size()];
    for (const auto& [name, tensor] : ReadFileBytes(bytes).value_or(TensorMap())) {
      const std::string data(reinterpret_cast<const char*>(tensor.data.get()), tensor.bytes);
      EXPECT_THAT(bytes, HasSubstr(data));
      ++accepted;
    }
  }
  EXPECT_GT(accepted, 0);
}

TEST(Checkpoint, FollowsAnIndexThroughTheHubCachesLinks) {
  const TempFolder cache;
  cache.Write("blobs/1", FileWith("a"));
  cache.Write("blobs/2", FileWith("b"));
  cache.Write("snapshot/consolidated.safetensors", FileWith("other"));
  cache.Write("snapshot/model.safetensors.index.json",
              IndexOf({{"a", R"("x.safetensors")"}, {"b", R"("y.safetensors")"}}));
  const std::filesystem::path snapshot = cache.path() / "snapshot";
  std::filesystem::create_symlink("../blobs/1", snapshot / "x.safetensors");
  std::filesystem::create_symlink("../blobs/2", snapshot / "y.safetensors");
  EXPECT_THAT(ReadCheckpoint(snapshot).value(), ElementsAre(Key("a"), Key("b")));

  std::filesystem::remove(cache.path() / "blobs/2");
  EXPECT_THAT(Complaint(ReadCheckpoint(snapshot)),
              HasSubstr("lacks 1 of 2 weights files (y.safetensors)"));
}

TEST(Checkpoint, RefusesIndexNamesThatLeaveTheFolder) {
  const TempFolder root;
  const std::string outside = root.Write("outside.safetensors", FileWith("a"));
  for (const std::string& name : {outside, std::string("../outside.safetensors"),
                                  std::string("inner/../../outside.safetensors")}) {
    root.Write("model/inner/note", "");
    root.Write("model/model.safetensors.index.json", IndexOf({{"a", "\"" + name + "\""}}));
    EXPECT_THAT(Complaint(ReadCheckpoint(root.path() / "model")),
                HasSubstr("must lie in the model's folder"));
  }
}

TEST(Checkpoint, FindsNumberedShardsWithoutAnIndex) {
  const TempFolder folder;
  folder.Write("consolidated.safetensors", FileWith("other"));
  folder.Write("part-00001-of-00002.safetensors", FileWith("a"));
  const auto second = folder.Write("part-00002-of-00002.safetensors", FileWith("b"));
  EXPECT_THAT(ReadCheckpoint(folder.path()).value(), ElementsAre(Key("a"), Key("b")));
  EXPECT_THAT(ReadCheckpoint(second).value(), ElementsAre(Key("a"), Key("b")));
  folder.Write("part-00002-of-00002.safetensors", FileWith("a"));
  EXPECT_THAT(Complaint(ReadCheckpoint(folder.path())), HasSubstr("repeats a"));
}

TEST(Checkpoint, CountsMissingShardsAndNamesThree) {
  const TempFolder folder;
  folder.Write("m-00002-of-00009.safetensors", FileWith("a"));
  EXPECT_THAT(Complaint(ReadCheckpoint(folder.path())),
              AllOf(HasSubstr("lacks 8 of 9"), HasSubstr("m-00004-of-00009.safetensors, ...)")));
}

TEST(Checkpoint, ChoosesOneCopyOrAsks) {
  const TempFolder folder;
  const auto read = [&] { return ReadCheckpoint(folder.path()); };
  EXPECT_THAT(Complaint(read()), HasSubstr("holds no .safetensors file"));
  for (const char* name : {"optimizer.pt", "training_args.bin", "rng_state_0.pth"}) {
    folder.Write(name, "PK");
  }
  EXPECT_THAT(Complaint(read()), HasSubstr("no torch weights"));
  folder.Write("adapter_model.safetensors", FileWith("lora"));
  EXPECT_THAT(Complaint(read()), HasSubstr("only an adapter"));
  folder.Write("pytorch_model.bin.index.json", R"({"weight_map": {"a": "gone.bin"}})");
  EXPECT_THAT(Complaint(read()), HasSubstr("lacks 1 of 1"));
  folder.Write("4bit.pt", "PK");
  EXPECT_THAT(Complaint(read()), HasSubstr("4bit.pt is cut short"));
  folder.Write("pytorch_model.bin", "PK");
  EXPECT_THAT(Complaint(read()), HasSubstr("pytorch_model.bin is cut short"));
  folder.Write("gptq_model-4bit-128g.safetensors", FileWith("four"));
  EXPECT_THAT(read().value(), ElementsAre(Key("four")));
  folder.Write("gptq_model-8bit--1g.safetensors", FileWith("eight"));
  EXPECT_THAT(Complaint(read()), HasSubstr("holds 2 sets of weights"));
  folder.Write("model.safetensors", FileWith("usual"));
  EXPECT_THAT(read().value(), ElementsAre(Key("usual")));
}

TEST(Checkpoint, DoesNotWaitOnAPipe) {
  const TempFolder folder;
  ASSERT_EQ(mkfifo((folder.path() / "model.safetensors").c_str(), 0600), 0);
  EXPECT_THAT(Complaint(ReadCheckpoint(folder.path())), HasSubstr("not a regular file"));
}

}  // namespace
}  // namespace spillway
