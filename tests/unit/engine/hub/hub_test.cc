#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "base/status.h"
#include "engine/hub/address.h"
#include "engine/hub/listing.h"
#include "engine/hub/names.h"
#include "engine/hub/selection.h"

namespace spillway {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Repository = std::map<std::string, std::string>;  // content by name

Listing ListingOf(const Repository& repository) {
  Listing listing;
  for (const auto& [name, content] : repository) listing[name].size = content.size();
  return listing;
}

// The chosen names with a space after each, or the error.
std::string WeightsOf(const Repository& repository) {
  const auto names = SelectWeights(ListingOf(repository),
                                   [&](const std::string& name) { return repository.at(name); });
  if (!names.ok()) return MessageOf(names.status());
  std::string joined;
  for (const std::string& name : *names) joined += name + " ";
  return joined;
}

TEST(RepoId, ParsesNamesAndRevisions) {
  const RepoId id = ParseRepoId("Qwen/Qwen2.5-0.5B_x@refs/pr/3").value();
  EXPECT_EQ(id.name, "Qwen/Qwen2.5-0.5B_x");
  EXPECT_EQ(id.revision, "refs/pr/3");
  EXPECT_EQ(ParseRepoId("gpt2").value().revision, "main");
}

TEST(RepoId, RejectsPaths) {
  for (const char* text : {"", ".", "./a", "../a", "/a", "~/a", "a/", "a/b/c", "a b", "a--b",
                           "a/b@", "a/b@../c", "a/b@/c", "@main", "a/b?c", "http://a/b"}) {
    EXPECT_FALSE(ParseRepoId(text)) << text;
  }
}

std::string IdAtAddress(std::string_view address) {
  EXPECT_TRUE(IsWebAddress(address)) << address;
  const absl::StatusOr<RepoId> id = ParseHubAddress(address, "http://mirror:81/hf");
  return id.ok() ? id->ToString() : "";
}

TEST(HubAddress, GivesTheRepositoryRevisionAndTag) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"https://huggingface.co/a/b", "a/b"},
      {"HTTP://www.HuggingFace.co/a/b/?library=gguf#use", "a/b"},
      {"huggingface.co/a/b.git", "a/b"},
      {"https://huggingface.co/a/b/discussions/3", "a/b"},
      {"https://huggingface.co/gpt2/tree/v1", "gpt2@v1"},
      {"https://huggingface.co/a/b/tree/refs%2Fpr%2F3", "a/b@refs/pr/3"},
      {"https://huggingface.co/a/b/blob/refs/pr/3/model.safetensors", "a/b@refs/pr/3"},
      {"https://huggingface.co/a/b/tree/main/Q8_0", "a/b:Q8_0"},
      {"https://huggingface.co/a/b/resolve/v1/x/m%20n.gguf?download=true", "a/b@v1:x/m n.gguf"},
      {"https://huggingface.co/a/b/tree/main?show_file_info=m.gguf&x=1", "a/b:m.gguf"},
      {"hf.co/a/b:Q4_K_M", "a/b:Q4_K_M"},
      {"hf.co/a/b:latest", "a/b"},
      {"hf://a/b@v1/m.gguf", "a/b@v1:m.gguf"},
      {"hf://models/a/b@refs/pr/3", "a/b@refs/pr/3"},
      {"http://mirror:81/hf/a/b", "a/b"}};
  for (const auto& [address, id] : cases) EXPECT_EQ(IdAtAddress(address), id) << address;
}

TEST(HubAddress, RefusesOtherHostsPagesAndPaths) {
  for (const char* address :
       {"https://huggingface.co.example/a/b", "https://huggingface.co@example/a/b", "s3://a/b",
        "https://huggingface.co/", "hf.co/datasets/a/b", "hf.co/a/..", "hf.co/a/b/tree/%2E%2E",
        "hf.co/a/b/blob/main/../m.gguf", "hf.co/a/b/blob/main/m%00.gguf", "hf://",
        "hf.co/a/b/blob/main/onnx/model.safetensors"}) {
    EXPECT_EQ(IdAtAddress(address), "") << address;
  }
  EXPECT_FALSE(IsWebAddress("hf.company/b"));
}

TEST(Names, ASafeRelativePathStaysInsideItsFolder) {
  std::mt19937 random(7);
  int contained = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string name(random() % 8, ' ');
    for (char& letter : name) letter = "a./"[random() % 3];
    const std::filesystem::path joined = std::filesystem::path("/top") / name;
    const bool plain = joined.string() == joined.lexically_normal().string() &&
                       joined.string() == "/top/" + name && joined.has_filename();
    EXPECT_EQ(IsSafeRelativePath(name), plain) << name;
    contained += plain ? 1 : 0;
  }
  EXPECT_GT(contained, 500);
}

TEST(Names, EscapesForUrls) {
  EXPECT_EQ(EscapeForUrl("refs/pr/1"), "refs%2Fpr%2F1");
  EXPECT_EQ(EscapeForUrl("a b/é?#%.json", "/"), "a%20b/%C3%A9%3F%23%25.json");
}

TEST(Listing, RoundTripsThroughItsRecord) {
  const Listing listing = {{"a.json", {3, std::string(40, 'a')}},
                           {"b/é", {1ULL << 40, std::string(40, 'b'), std::string(64, 'c'), "x"}}};
  EXPECT_EQ(ParseListingRecord(FormatListingRecord(listing)), listing);
  EXPECT_FALSE(ParseListingRecord(R"({"format_version": 2, "files": {}})"));
  EXPECT_FALSE(ParseListingRecord(R"({"format_version": 1, "files": {"a": 1}})"));
}

TEST(Listing, RefusesMalformedPages) {
  const auto entry = [](const std::string& fields) {
    return fmt::format(R"([{{"type": "file", "path": "a", "size": 1, "oid": "{}", {}}}])",
                       std::string(40, 'a'), fields);
  };
  Listing listing;
  EXPECT_TRUE(AddTreePage(entry(R"("lfs": null)"), listing).ok());
  for (const std::string& page : {std::string("{}"), std::string(100000, '['),
                                  entry(R"("size": -1)"), entry(R"("size": 18446744073709551615)"),
                                  entry(R"("path": 1)"), entry(R"("path": "a\u0000b")"),
                                  entry(R"("oid": "../a")"), entry(R"("lfs": {"oid": "../a"})")}) {
    EXPECT_FALSE(AddTreePage(page, listing).ok()) << page.substr(0, 200);
  }
}

TEST(Selection, TakesOlderTokenizerFilesOnlyWhenNeeded) {
  Repository repository = {{"tokenizer.model", ""}, {"onnx/config.json", ""}, {"a.py", ""}};
  EXPECT_THAT(SelectMetadata(ListingOf(repository)), ElementsAre("tokenizer.model"));
  repository["tokenizer.json"] = "";
  EXPECT_THAT(SelectMetadata(ListingOf(repository)), ElementsAre("tokenizer.json"));
}

TEST(Selection, PrefersASingleFileToAStaleIndex) {
  EXPECT_EQ(WeightsOf({{"model.safetensors", ""},
                       {"model.fp16.safetensors", ""},
                       {"model.safetensors.index.json", R"({"weight_map": {"a": "gone"}})"}}),
            "model.safetensors ");
}

TEST(Selection, FindsWeightsUnderOtherNames) {
  Repository repository = {{"gptq_model-8bit--1g.safetensors", ""},
                           {"adapter_model.safetensors", ""},
                           {"consolidated.safetensors", ""}};
  EXPECT_EQ(WeightsOf(repository), "gptq_model-8bit--1g.safetensors ");
  repository["gptq_model-4bit-128g.safetensors"] = "";
  EXPECT_THAT(WeightsOf(repository), HasSubstr("2 sets of weights"));
  repository["quantize_config.json"] = R"({"model_file_base_name": "gptq_model-4bit-128g"})";
  EXPECT_EQ(WeightsOf(repository), "gptq_model-4bit-128g.safetensors ");
}

TEST(Selection, NeedsEveryShard) {
  Repository repository = {{"m-00001-of-00002.safetensors", ""}};
  EXPECT_THAT(WeightsOf(repository), HasSubstr("1 of 2 shards"));
  repository["m-00002-of-00002.safetensors"] = "";
  EXPECT_EQ(WeightsOf(repository), "m-00001-of-00002.safetensors m-00002-of-00002.safetensors ");
  repository["m.safetensors.index.json"] = R"({"weight_map": {"a": "gone.safetensors"}})";
  EXPECT_THAT(WeightsOf(repository), HasSubstr("the repository lacks"));
  repository["m.safetensors.index.json"] = "[]";
  EXPECT_THAT(WeightsOf(repository), HasSubstr("no weight_map"));
}

TEST(Selection, TakesTorchWeightsOnlyWhenThereAreNoOthers) {
  Repository repository = {{"optimizer.pt", ""}, {"training_args.bin", ""}};
  EXPECT_THAT(WeightsOf(repository), HasSubstr("no safetensors or torch weights"));
  repository["4bit.pt"] = "";
  repository["pytorch_model.bin.index.json"] = R"({"weight_map": {"a": "part.bin"}})";
  EXPECT_EQ(WeightsOf(repository), "4bit.pt ");
  repository["part.bin"] = "";
  EXPECT_EQ(WeightsOf(repository), "part.bin ");
  repository["other.safetensors"] = "";
  EXPECT_EQ(WeightsOf(repository), "other.safetensors ");
}

}  // namespace
}  // namespace spillway
