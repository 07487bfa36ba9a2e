#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/unit/server/service/rig.h"
#include "tests/unit/support/toy_tokenizers.h"

namespace spillway {
namespace {

using ::testing::ElementsAre;

constexpr const char* kReplacement = "\xEF\xBF\xBD";

std::vector<std::string> TextsOf(const Outcome& outcome) {
  std::vector<std::string> texts;
  texts.reserve(outcome.pieces.size());
  for (const ReplyChoice& piece : outcome.pieces) texts.push_back(piece.text);
  return texts;
}

TokenIds Paris() { return IdsOf(*ToyTokenizer(SentencePieceFile()), {"▁Paris"}); }

TEST(ServiceText, ACharacterAcrossTokensComesWhole) {
  Rig rig(Bytes("é😀"));
  EXPECT_THAT(TextsOf(rig.Run(Ask("x", 6))), ElementsAre("", "é", "", "", "", "😀"));
  EXPECT_THAT(TextsOf(rig.Run(Ask("x", 4))), ElementsAre("", "é", "", kReplacement));
  EXPECT_THAT(TextsOf(rig.Run(Ask("x", 4, /*stream=*/false))),
              ElementsAre(std::string("é") + kReplacement));
}

TEST(ServiceText, NoPartOfAStopStringIsSent) {
  Rig rig(Bytes("a€b€€c"));
  GenerationRequest request = Ask("x", 100);
  request.stopping.stop = {"€€"};
  const Outcome outcome = rig.Run(request);
  EXPECT_THAT(TextsOf(outcome), ElementsAre("a", "", "", "", "€b", "", "", "", "", "", ""));
  EXPECT_EQ(outcome.whole.finish, FinishReason::kStop);
  EXPECT_EQ(outcome.usage.completion_tokens, 11);

  request.stopping.max_tokens = 8;
  const Outcome cut = rig.Run(request);
  EXPECT_EQ(cut.whole.text, "a€b€");
  EXPECT_EQ(cut.whole.finish, FinishReason::kLength);
}

TEST(ServiceText, AStopStringEndsTheWork) {
  Rig rig(Bytes("abc"));
  GenerationRequest request = Ask("x", 1'000'000);
  request.stopping.stop = {"c"};
  EXPECT_EQ(rig.Run(request).whole.text, "ab");
  WaitFor([&] { return rig.batcher.stats().running + rig.batcher.stats().waiting == 0; });
  EXPECT_LT(rig.batcher.stats().generated_tokens, 1000);
}

TEST(ServiceText, StopStringsWaitForMinTokens) {
  Rig rig(Bytes("ab."));
  GenerationRequest request = Ask("x", 100);
  request.stopping.stop = {"."};
  request.stopping.min_tokens = 3;
  EXPECT_EQ(rig.Run(request).whole.text, "ab.ab");
}

TEST(ServiceText, AStopTokenIsCountedButNotWritten) {
  Rig rig({'a', 'b', kToyEos});
  GenerationRequest request = Ask("x", 5);
  const Outcome at_eos = rig.Run(request);
  EXPECT_EQ(at_eos.whole.text, "ab");
  EXPECT_EQ(at_eos.whole.finish, FinishReason::kStop);
  EXPECT_EQ(at_eos.usage.completion_tokens, 3);

  request.stopping.ignore_eos = true;
  EXPECT_EQ(rig.Run(request).whole.text, "abab");
  request.output.skip_special_tokens = false;
  EXPECT_EQ(rig.Run(request).whole.text, "ab</s>ab");
  request.stopping.stop_token_ids = {'b'};
  EXPECT_EQ(rig.Run(request).whole.text, "a");
  request.output.include_stop_str_in_output = true;
  EXPECT_EQ(rig.Run(request).whole.text, "ab");
}

TEST(ServiceText, ASentencePieceCompletionKeepsItsLeadingSpace) {
  Rig rig(Paris(), {.sentence_piece = true});
  EXPECT_EQ(rig.Run(Ask("The capital of France is", 1)).whole.text, " Paris");
  EXPECT_EQ(rig.Run(Ask(Conversation{.messages = {{"user", "Hi"}}}, 1)).whole.text, "Paris");
}

TEST(ServiceText, EchoLinesUpTokensScoresAndOffsets) {
  Rig rig(Paris(), {.sentence_piece = true});
  GenerationRequest request = Ask("is é", 1);
  request.output = {.logprobs = 1, .echo = true};
  const ReplyChoice whole = rig.Run(request).whole;
  EXPECT_EQ(whole.text, "is é Paris");
  std::vector<int64_t> offsets;
  for (const ReplyToken& token : whole.tokens) {
    offsets.push_back(token.text_offset);
    // The scripted engine scores a token as minus its id.
    EXPECT_EQ(token.logprob.value_or(1), token.id == kToyBos ? 1 : -token.id);
  }
  // <s>, ▁is, ▁, the two bytes of é, ▁Paris
  EXPECT_THAT(offsets, ElementsAre(0, 0, 2, 3, 3, 4));
}

TEST(ServiceText, AnEchoedPromptMayEndInsideACharacter) {
  Rig rig(Bytes("\xA9"));
  GenerationRequest request = Ask(Bytes("caf\xC3"), 1);
  request.output.echo = true;
  EXPECT_EQ(rig.Run(request).whole.text, "café");
}

}  // namespace
}  // namespace spillway
