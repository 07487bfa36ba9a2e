#include "engine/text/tokenizer/tokenizer.h"

#include <gmock/gmock.h>

#include <thread>

#include "tests/unit/support/toy_tokenizers.h"

namespace spillway {
namespace {

using testing::HasSubstr;

std::string ErrorWith(const char* pointer, std::string_view value) {
  nlohmann::json file = ByteLevelFile();
  file[nlohmann::json::json_pointer(pointer)] = nlohmann::json::parse(value);
  const absl::Status status = Tokenizer::Parse(file.dump()).status();
  EXPECT_TRUE(absl::IsInvalidArgument(status)) << pointer;
  return MessageOf(status);
}

TEST(Tokenizer, MergesByRankThenFromTheLeft) {
  const auto tokenizer = ToyTokenizer(ByteLevelFile());
  EXPECT_EQ(*tokenizer->Encode("abc", true), IdsOf(*tokenizer, {"a", "bc"}));
  EXPECT_EQ(*tokenizer->Encode("aaaaaaa", true), IdsOf(*tokenizer, {"aaaa", "aa", "a"}));
}

TEST(Tokenizer, AddsBosOnlyWhenAsked) {
  const auto tokenizer = ToyTokenizer(SentencePieceFile());
  EXPECT_EQ(*tokenizer->Encode("is", true), IdsOf(*tokenizer, {"<s>", "▁is"}));
  EXPECT_EQ(*tokenizer->Encode("is", false), IdsOf(*tokenizer, {"▁is"}));
  EXPECT_EQ(*tokenizer->Encode("", true), IdsOf(*tokenizer, {"<s>"}));
}

TEST(Tokenizer, FollowsAddBosAndAddEosInLlamaConfigs) {
  const auto tokenizer = ToyTokenizer(SentencePieceFile(), R"({
      "tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>",
      "add_bos_token": false, "add_eos_token": true})");
  EXPECT_EQ(*tokenizer->Encode("is", true), IdsOf(*tokenizer, {"▁is", "</s>"}));
}

TEST(Tokenizer, IdsOutsideTheVocabularyHaveNoText) {
  const auto tokenizer = ToyTokenizer(ByteLevelFile());
  const std::vector<int32_t> ids = {'h', tokenizer->vocab_size(), -1, INT32_MAX, 'i'};
  EXPECT_EQ(tokenizer->Decode(ids, false), "hi");
  EXPECT_EQ(tokenizer->TokenBytes(INT32_MAX), "");
  EXPECT_FALSE(tokenizer->IsSpecial(-1));
}

TEST(Tokenizer, GivesBytesAndDisplayText) {
  const auto tokenizer = ToyTokenizer(SentencePieceFile());
  EXPECT_EQ(tokenizer->TokenText(IdsOf(*tokenizer, {"▁is"})[0]), " is");
  EXPECT_EQ(tokenizer->TokenBytes(0xE2), "\xE2");
  EXPECT_EQ(tokenizer->TokenText(0xE2), "\uFFFD");
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  const auto tokenizer = ToyTokenizer(ByteLevelFile());
  for (const char* text : {"\xFF", "a\xE2\x82", "\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(tokenizer->Encode(text, true).status()));
  }
}

// A quadratic algorithm would need hours for these.
TEST(Tokenizer, EncodesAMegabyteOfOneRepeatedUnit) {
  nlohmann::json composing = ByteLevelFile();
  composing["normalizer"]["type"] = "NFC";
  for (const nlohmann::json& file : {composing, SentencePieceFile()}) {
    const auto tokenizer = ToyTokenizer(file);
    for (const char* unit : {"a", " ", "<", "\u0301\u0316"}) {
      std::string text;
      while (text.size() < 1'000'000) text += unit;
      EXPECT_EQ(tokenizer->Decode(tokenizer->Encode(text, false).value(), false).size(),
                text.size());
    }
  }
}

TEST(Tokenizer, EncodesOnManyThreadsAtOnce) {
  const auto tokenizer = ToyTokenizer(ByteLevelFile());
  std::vector<std::jthread> threads;
  for (size_t thread = 1; thread <= 4; ++thread) {
    threads.emplace_back([&tokenizer, thread] {
      std::string text;
      while (text.size() < 100'000) text += std::string(thread, 'a') + " bc, ";
      EXPECT_EQ(tokenizer->Decode(*tokenizer->Encode(text, true), false), text);
    });
  }
}

TEST(Tokenizer, RefusesUnknownComponentsByName) {
  for (const char* part :
       {"/normalizer", "/pre_tokenizer", "/post_processor", "/decoder", "/model"}) {
    EXPECT_THAT(ErrorWith(part, R"({"type": "Novel"})"), HasSubstr("'Novel'"));
  }
  EXPECT_THAT(ErrorWith("/model/end_of_word_suffix", R"("</w>")"), HasSubstr("end_of_word_suffix"));
  EXPECT_THAT(ErrorWith("/pre_tokenizer", R"({"type": "Split", "pattern": {"Regex": "[a&&b]"}})"),
              HasSubstr("pattern '[a&&b]'"));
}

TEST(Tokenizer, RefusesMalformedFiles) {
  EXPECT_THAT(MessageOf(Tokenizer::Parse("{\"model\"").status()), HasSubstr("not a JSON object"));
  EXPECT_THAT(ErrorWith("/model/vocab", "[]"), HasSubstr("malformed"));
  EXPECT_THAT(ErrorWith("/pre_tokenizer/add_prefix_space", "1"),
              HasSubstr("malformed (pre_tokenizer.add_prefix_space must be true or false)"));
  EXPECT_THAT(ErrorWith("/model/vocab/a", "4000000000"), HasSubstr("token id"));
  EXPECT_THAT(ErrorWith("/added_tokens/0/id", "-1"), HasSubstr("token id"));
  EXPECT_THAT(ErrorWith("/model/merges/1", R"("x y")"), HasSubstr("merge 1"));
  EXPECT_THAT(ErrorWith("/model/merges/1", R"(["a"])"), HasSubstr("malformed"));
}

TEST(Tokenizer, RefusesStepsThatMultiplyTheText) {
  const nlohmann::json bytes = {{"type", "ByteLevel"}};
  const nlohmann::json thrice = {{"type", "Sequence"}, {"pretokenizers", {bytes, bytes, bytes}}};
  EXPECT_THAT(ErrorWith("/pre_tokenizer", thrice.dump()), HasSubstr("repetition"));
  const char* doubles = R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})";
  EXPECT_THAT(ErrorWith("/decoder", doubles), HasSubstr("lengthening"));
  nlohmann::json file = ByteLevelFile();
  file["normalizer"] = {{"type", "Sequence"},
                        {"normalizers", nlohmann::json(60, nlohmann::json::parse(doubles))}};
  EXPECT_THAT(MessageOf(ToyTokenizer(file)->Encode("a", false).status()), HasSubstr("far longer"));
}

TEST(TokenizerFolder, NeedsATokenizer) {
  const ToyFolder folder;
  EXPECT_TRUE(absl::IsNotFound(Tokenizer::Load(folder.path()).status()));
}

TEST(TokenizerFolder, TakesAnEmptyListOrObjectForTheOther) {
  const ToyFolder folder;
  auto file = ByteLevelFile();
  file["added_tokens"] = nlohmann::json::object();
  file["normalizer"] = {{"type", "Sequence"}, {"normalizers", nlohmann::json::object()}};
  folder.Write("tokenizer.json", file.dump());
  folder.Write("tokenizer_config.json", R"({"added_tokens_decoder": []})");
  EXPECT_EQ(*Tokenizer::Load(folder.path()).value()->Encode("a", false), std::vector<int32_t>{'a'});
}

TEST(TokenizerFolder, FindsSpecialTokensInEachFile) {
  const ToyFolder folder;
  const auto load = [&] { return Tokenizer::Load(folder.path()).value(); };
  folder.Write("tokenizer.json", ByteLevelFile().dump());
  EXPECT_EQ(load()->eos_id(), std::nullopt);

  folder.Write("config.json", R"({"eos_token_id": 256})");
  EXPECT_EQ(load()->eos_id(), kToyBos);

  folder.Write("special_tokens_map.json", R"({"eos_token": {"content": "</s>"}})");
  EXPECT_EQ(load()->eos_id(), kToyEos);

  folder.Write("tokenizer_config.json", R"({"bos_token": null, "eos_token": "<end>",
      "added_tokens_decoder": {"300": {"content": "<end>", "special": true}}})");
  EXPECT_EQ(load()->bos_id(), std::nullopt);
  EXPECT_EQ(load()->eos_id(), 300);
  EXPECT_EQ(*load()->Encode("a<end>", true), (std::vector<int32_t>{'a', 300}));
  EXPECT_TRUE(load()->IsSpecial(300));
}

}  // namespace
}  // namespace spillway
