#include "engine/hub/gguf/gguf_variants.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "engine/hub/gguf/best_fit.h"
#include "engine/hub/gguf/gguf_repo.h"
#include "engine/hub/names.h"

namespace spillway {
namespace {

using ::testing::HasSubstr;

Listing ListingOfSizes(std::initializer_list<std::pair<const char*, uint64_t>> files) {
  Listing listing;
  for (const auto& [name, size] : files) listing[name].size = size;
  return listing;
}

// It mixes the habits of several publishers.
Listing MixedGgufListing() {
  return ListingOfSizes({{"M-7B-UD-IQ1_S.gguf", 10},
                         {"M-7B.i1-IQ3_XXS.gguf", 30},
                         {"M-7B-Q4_0_4_8.gguf", 40},
                         {"m-7b-q4_0.gguf", 41},
                         {"M-7B-Q4_K_M.gguf", 45},
                         {"M-7B-UD-Q4_K_XL.gguf", 47},
                         {"M-7B-Q4_1.gguf", 49},
                         {"m_7b_q6_k.gguf", 60},
                         {"Q8_0/M-7B-00001-of-00002.gguf", 40},
                         {"Q8_0/M-7B-00002-of-00002.gguf", 40},
                         {"M-7B-UD-Q8_K_XL.gguf", 100},
                         {"M-7B-BF16.gguf", 160},
                         {"M-7B-Q5_K_M-00001-of-00003.gguf", 20},
                         {"mmproj-F16.gguf", 5},
                         {"M-7B.mmproj-Q8_0.gguf", 3},
                         {"M-7B-imatrix.gguf", 1},
                         {"imatrix_unsloth.gguf", 1},
                         {"mtp-M-7B-Q4_K_M.gguf", 2},
                         {"MTP/M-7B-Q8_0.gguf", 2},
                         {"M-7B-BF16-MTP.gguf", 2},
                         {"M-7B-draft-Q2_K.gguf", 2},
                         {"README.md", 1}});
}

// The files with spaces between them, or the error.
std::string FilesOfTag(const Listing& listing, const char* tag, const char* repo = "org/M-GGUF") {
  const std::vector<GgufVariant> variants = ListGgufVariants(listing, repo);
  const auto found = FindTaggedVariant(variants, tag);
  return found.ok() ? absl::StrJoin((*found)->files, " ") : MessageOf(found.status());
}

std::string LabelThatFits(const Listing& listing, GgufRoom room) {
  const std::vector<GgufVariant> variants = ListGgufVariants(listing, "org/M-GGUF");
  const GgufVariant* chosen = ChooseBestFit(ListCandidates(variants, false), room);
  return chosen != nullptr ? chosen->label : "none";
}

TEST(GgufTags, GoBeforeOrAfterARevision) {
  for (const char* text : {"a/b@refs/pr/3:Q8/m.gguf", "a/b:Q8/m.gguf@refs/pr/3"}) {
    const RepoId id = ParseRepoId(text).value();
    EXPECT_EQ(id.name, "a/b");
    EXPECT_EQ(id.revision, "refs/pr/3");
    EXPECT_EQ(id.tag, "Q8/m.gguf");
  }
  for (const char* text : {"a/b:", "a/b:@x", "a/b@:x", ":x", "a/b:../x", "C:/x", "./a:b"}) {
    EXPECT_FALSE(ParseRepoId(text)) << text;
  }
}

TEST(GgufTags, SelectOneModel) {
  const std::string parts = "Q8_0/M-7B-00001-of-00002.gguf Q8_0/M-7B-00002-of-00002.gguf";
  for (const auto& [tag, files] : std::initializer_list<std::pair<const char*, std::string>>{
           {"q4_k_m", "M-7B-Q4_K_M.gguf"},
           {"Q4_0", "m-7b-q4_0.gguf"},
           {"Q6_K", "m_7b_q6_k.gguf"},
           {"UD-Q4_K_XL", "M-7B-UD-Q4_K_XL.gguf"},
           {"Q4_K_XL", "M-7B-UD-Q4_K_XL.gguf"},
           {"IQ3_XXS", "M-7B.i1-IQ3_XXS.gguf"},
           {"i1-IQ3_XXS", "M-7B.i1-IQ3_XXS.gguf"},
           {"BF16", "M-7B-BF16.gguf"},
           {"M-7B-Q4_K_M.gguf", "M-7B-Q4_K_M.gguf"},
           {"mtp-M-7B-Q4_K_M.gguf", "mtp-M-7B-Q4_K_M.gguf"},
           {"Q8_0", parts},
           {"M-7B-00002-of-00002.gguf", parts}}) {
    EXPECT_EQ(FilesOfTag(MixedGgufListing(), tag), files);
  }
}

TEST(GgufTags, AMissingOneListsTheModels) {
  for (const char* tag : {"Q4_K", "Q4", "K_M", "F16", "Q2_K", "mmproj-F16.gguf", "imatrix"}) {
    EXPECT_THAT(FilesOfTag(MixedGgufListing(), tag),
                testing::EndsWith("one of UD-IQ1_S, IQ3_XXS, Q4_0_4_8, Q4_0, Q4_K_M, UD-Q4_K_XL, "
                                  "Q4_1, Q6_K, Q8_0, UD-Q8_K_XL, BF16"));
  }
  EXPECT_THAT(FilesOfTag(MixedGgufListing(), "Q5_K_M"), HasSubstr("lacks a part"));
  EXPECT_THAT(FilesOfTag(ListingOfSizes({{"model.bin", 1}}), "Q8_0"), HasSubstr("drop :Q8_0"));
}

TEST(GgufTags, NeverGuessBetweenModels) {
  const Listing listing = ListingOfSizes({{"a-BF16-Q8_0.gguf", 1}, {"b-Q8_0.gguf", 2}});
  EXPECT_THAT(FilesOfTag(listing, "Q8_0"), HasSubstr("a-BF16-Q8_0, b-Q8_0"));
  EXPECT_THAT(FilesOfTag(listing, "BF16"), HasSubstr("one of a-BF16-Q8_0, b-Q8_0"));
  EXPECT_EQ(FilesOfTag(listing, "b-Q8_0"), "b-Q8_0.gguf");
}

TEST(GgufTags, TakeOneCopyOfAModel) {
  const Listing listing = ListingOfSizes(
      {{"m-q8_0-00001-of-00002.gguf", 1}, {"m-q8_0-00002-of-00002.gguf", 1}, {"m-q8_0.gguf", 2}});
  EXPECT_EQ(FilesOfTag(listing, "Q8_0"), "m-q8_0.gguf");
}

TEST(GgufTags, AModelMayBeNamedForItsDraft) {
  const Listing listing = ListingOfSizes({{"M-MTP-Q8_0.gguf", 1}, {"M-Draft-Q4_0.gguf", 1}});
  EXPECT_EQ(FilesOfTag(listing, "Q8_0"), "M-MTP-Q8_0.gguf");
  EXPECT_EQ(FilesOfTag(listing, "Q4_0", "org/M-Draft-GGUF"), "M-Draft-Q4_0.gguf");
}

TEST(GgufTags, AreNeededBesideOtherWeights) {
  const auto beside = [](std::initializer_list<const char*> names) {
    Listing listing = MixedGgufListing();
    for (const char* name : names) listing[name].size = 1;
    return SelectsGguf({.name = "org/M"}, listing);
  };
  EXPECT_TRUE(beside({"config.json", "M.imatrix.bin", "model.safetensors.index.json"}));
  EXPECT_FALSE(beside({"model.safetensors"}));
  EXPECT_FALSE(beside({"model.safetensors.index.json", "shards/1.safetensors"}));
  EXPECT_FALSE(SelectsGguf({.name = "org/M"}, ListingOfSizes({{"mmproj-F16.gguf", 1}})));
}

TEST(BestFit, TakesTheBestThatIsResident) {
  EXPECT_EQ(LabelThatFits(MixedGgufListing(), {.resident = 1000}), "Q8_0");
  EXPECT_EQ(LabelThatFits(MixedGgufListing(), {.resident = 79}), "Q6_K");
  EXPECT_EQ(LabelThatFits(MixedGgufListing(), {.resident = 50, .offloaded = 99}), "UD-Q4_K_XL");
  EXPECT_EQ(LabelThatFits(MixedGgufListing(), {.resident = 40}), "IQ3_XXS");
  EXPECT_EQ(LabelThatFits(MixedGgufListing(), {.resident = 9, .barely = 99}), "UD-IQ1_S");
  EXPECT_EQ(LabelThatFits(MixedGgufListing(), {.resident = 9, .barely = 9}), "none");
  const Listing wide = ListingOfSizes({{"m-f32.gguf", 4}, {"m-f16.gguf", 2}});
  EXPECT_EQ(LabelThatFits(wide, {.resident = 9}), "F16");
}

TEST(BestFit, OffloadsRatherThanGoBelowFourBits) {
  EXPECT_EQ(LabelThatFits(MixedGgufListing(), {.resident = 30, .offloaded = 1000}), "Q4_K_M");
  EXPECT_EQ(LabelThatFits(MixedGgufListing(), {.resident = 10, .offloaded = 35}), "IQ3_XXS");
}

}  // namespace
}  // namespace spillway
