#include "engine/text/tokenizer/detokenizer.h"

#include <gtest/gtest.h>

#include <random>

#include "tests/unit/support/toy_tokenizers.h"

namespace spillway {
namespace {

// nlohmann's UTF-8 decoder serves as an independent reference.
std::string Repaired(const std::string& bytes) {
  const std::string quoted =
      nlohmann::json(bytes).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return nlohmann::json::parse(quoted).get<std::string>();
}

std::string Streamed(Detokenizer stream, std::span<const int32_t> ids) {
  std::string text;
  for (const int32_t id : ids) {
    const std::string piece = stream.Push(id);
    EXPECT_EQ(piece, Repaired(piece));
    text += piece;
  }
  return text + stream.Flush();
}

TEST(Detokenizer, HoldsACharacterUntilItsLastByte) {
  const auto tokenizer = ToyTokenizer(ByteLevelFile());
  const std::vector<int32_t> ids = *tokenizer->Encode("😀", false);
  ASSERT_EQ(ids.size(), 3U);
  Detokenizer stream(*tokenizer, {}, true);
  EXPECT_EQ(stream.Push(ids[0]), "");
  EXPECT_EQ(stream.Push(ids[1]), "");
  EXPECT_EQ(stream.Push(ids[2]), "😀");
  EXPECT_EQ(stream.Flush(), "");
}

TEST(Detokenizer, EndsACutCharacterWithOneReplacement) {
  const auto tokenizer = ToyTokenizer(ByteLevelFile());
  const std::vector<int32_t> ids = {'a', 0xF0, 0x9F, 0x98};
  EXPECT_EQ(Streamed({*tokenizer, {}, true}, ids), "a\uFFFD");
}

TEST(Detokenizer, FinishesTheCharacterThatAPromptStarts) {
  const auto tokenizer = ToyTokenizer(ByteLevelFile());
  const std::vector<int32_t> prompt = {'a', 0xF0, 0x9F, 0x98};
  EXPECT_EQ(Detokenizer(*tokenizer, prompt, true).Push(0x80), "😀");
}

TEST(Detokenizer, ACompletionKeepsItsLeadingSpace) {
  const auto tokenizer = ToyTokenizer(SentencePieceFile());
  const std::vector<int32_t> prompt = *tokenizer->Encode("The capital of France is", true);
  const std::vector<int32_t> paris = IdsOf(*tokenizer, {"▁Paris"});
  EXPECT_EQ(Streamed({*tokenizer, prompt, true}, paris), " Paris");
  EXPECT_EQ(Streamed({*tokenizer, std::span(prompt).first(1), true}, paris), "Paris");
}

TEST(Detokenizer, SkipsSpecialTokensOnlyWhenAsked) {
  const auto tokenizer = ToyTokenizer(ByteLevelFile());
  const std::vector<int32_t> ids = {kToyBos, 'a', kToyEos};
  EXPECT_EQ(Streamed({*tokenizer, {}, true}, ids), "a");
  EXPECT_EQ(Streamed({*tokenizer, {}, false}, ids), "<s>a</s>");
}

TEST(Detokenizer, RandomStreamsEqualTheirBytesRepairedAtOnce) {
  std::mt19937 random(1);
  for (const nlohmann::json& file : {ByteLevelFile(), SentencePieceFile()}) {
    const auto tokenizer = ToyTokenizer(file);
    std::uniform_int_distribution<int32_t> draw(0x70, tokenizer->vocab_size() + 2);
    for (int round = 0; round < 5000; ++round) {
      const bool skip = round % 2 == 0;
      std::vector<int32_t> ids(random() % 12);
      std::string bytes;
      for (int32_t& id : ids) {
        id = draw(random);
        if (!skip || !tokenizer->IsSpecial(id)) bytes += tokenizer->TokenBytes(id);
      }
      if (tokenizer->strips_leading_space() && bytes.starts_with(' ')) bytes.erase(0, 1);
      ASSERT_EQ(Streamed({*tokenizer, {}, skip}, ids), Repaired(bytes));
      ASSERT_EQ(tokenizer->Decode(ids, skip), Repaired(bytes));
    }
  }
}

TEST(Detokenizer, AnyCutOfATextContinuesItsPrompt) {
  std::mt19937 random(2);
  const std::vector<std::string> words = {" ", " is", " Paris", "é", "😀", "中", "\n", "a"};
  for (const nlohmann::json& file : {ByteLevelFile(), SentencePieceFile()}) {
    const auto tokenizer = ToyTokenizer(file);
    for (int round = 0; round < 1000; ++round) {
      std::string text;
      for (int i = 0; i < 6; ++i) text += words[random() % words.size()];
      const std::vector<int32_t> ids = *tokenizer->Encode(text, true);
      const auto prompt = std::span(ids).first(random() % ids.size());
      Detokenizer head(*tokenizer, {}, true);
      std::string joined;
      for (const int32_t id : prompt) joined += head.Push(id);
      joined += Streamed({*tokenizer, prompt, true}, std::span(ids).subspan(prompt.size()));
      ASSERT_EQ(joined, text);
    }
  }
}

TEST(Detokenizer, KeepsTheLeadingSpaceOfATokenizerModel) {
  const auto field = [](char tag, const std::string& bytes) {
    return std::string{tag, static_cast<char>(bytes.size())} + bytes;
  };
  // An unknown piece, two normal ones, and a normalizer's name.
  const std::string model = field('\n', field('\n', "<unk>") + "\x18\x02") +
                            field('\n', field('\n', "▁is")) + field('\n', field('\n', "▁Paris")) +
                            field('\x1A', field('\n', "identity"));
  const ToyFolder folder;
  folder.Write("tokenizer.model", model);
  const auto tokenizer = Tokenizer::Load(folder.path()).value();
  const std::vector<int32_t> prompt = tokenizer->Encode("is", true).value();
  EXPECT_EQ(prompt, std::vector<int32_t>{1});
  EXPECT_EQ(Detokenizer(*tokenizer, prompt, true).Push(2), " Paris");
  EXPECT_EQ(Detokenizer(*tokenizer, {}, true).Push(2), "Paris");
}

}  // namespace
}  // namespace spillway
