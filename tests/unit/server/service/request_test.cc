#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "server/service/admission/api_keys.h"
#include "server/service/admission/json_bounds.h"
#include "server/service/errors.h"
#include "server/service/request_limits.h"
#include "tests/unit/server/service/rig.h"
#include "tests/unit/support/toy_tokenizers.h"

namespace spillway {
namespace {

std::string Rendered(Rig& rig, Conversation conversation) {
  const TokenIds ids =
      rig.service.Tokenize({.prompt = std::move(conversation)}, *rig.service.AdmitUnchecked())
          .value();
  return rig.service.Detokenize({.tokens = ids}, *rig.service.AdmitUnchecked()).value();
}

TEST(ServiceRequest, EveryKindOfPromptHasOneBosAtMost) {
  Rig rig(Bytes("a"),
          {.sentence_piece = true, .chat_template = "{{ bos_token }}{{ messages[0].content }}"});
  const auto count_bos = [&](Prompt prompt) {
    GenerationRequest request = Ask(std::move(prompt), 0);
    request.output.echo = true;
    return std::ranges::count(rig.Run(request).whole.tokens, kToyBos, &ReplyToken::id);
  };
  EXPECT_EQ(count_bos("Hi"), 1);
  EXPECT_EQ(count_bos(Conversation{.messages = {{"user", "Hi"}}}), 1);
  EXPECT_EQ(count_bos(Bytes("Hi")), 0);
}

TEST(ServiceRequest, DeveloperMessagesAreSystemMessagesInTheirPlace) {
  Rig rig(Bytes("a"));
  EXPECT_EQ(Rendered(rig, {.messages = {{"system", "A"}, {"user", "B"}, {"developer", "C"}}}),
            "system:A;user:B;system:C;");
  EXPECT_EQ(Rendered(rig, {.messages = {{"system", "A"}, {"developer", "B"}, {"user", "C"}}}),
            "system:A\n\nB;user:C;");
  EXPECT_EQ(Rendered(rig, {.messages = {{"user", "B"}, {"system", "A"}}}), "user:B;system:A;");
}

TEST(ServiceRequest, TheTemplateSeesToolArgumentsAsAnObject) {
  Rig rig(Bytes("a"),
          {.chat_template = "{{ messages[0].tool_calls[0].function.arguments | tojson }}"});
  const auto call = [](const char* arguments) {
    return Conversation{.messages = {{.role = "assistant", .tool_calls = {{"1", "f", arguments}}}}};
  };
  EXPECT_EQ(Rendered(rig, call(R"({"z":1,"a":2})")), R"({"z": 1, "a": 2})");
  EXPECT_EQ(Rendered(rig, call("{cut")), R"("{cut")");
}

TEST(ServiceRequest, TheModelsDefaultsFillOnlyWhatIsUnset) {
  Rig rig(Bytes("a"), {.defaults = {.temperature = 0.5F, .top_p = 0.75F, .top_k = 20}});
  GenerationRequest request = Ask("x", 1);
  request.sampling.top_k = 0;
  ASSERT_TRUE(rig.Run(request).status.ok());
  EXPECT_EQ(rig.engine.last_sampling().temperature, 0.5F);
  EXPECT_EQ(rig.engine.last_sampling().top_p, 0.75F);
  EXPECT_EQ(rig.engine.last_sampling().top_k, 0);
}

TEST(ServiceRequest, AModelThatDoesNotSampleIsGreedyUnlessAsked) {
  Rig rig(Bytes("a"), {.defaults = {.do_sample = false, .temperature = 0.5F}});
  GenerationRequest request = Ask("x", 1);
  ASSERT_TRUE(rig.Run(request).status.ok());
  EXPECT_EQ(rig.engine.last_sampling().temperature, 0);
  request.sampling.temperature = 2;
  ASSERT_TRUE(rig.Run(request).status.ok());
  EXPECT_EQ(rig.engine.last_sampling().temperature, 2);
}

TEST(ServiceRequest, ANanIsRefusedByName) {
  Rig rig(Bytes("a"));
  GenerationRequest request = Ask("x", 1);
  request.sampling.top_p = std::nan("");
  const absl::Status status = rig.Run(request).status;
  EXPECT_TRUE(absl::IsInvalidArgument(status));
  EXPECT_EQ(ParamOf(status), "top_p");
}

TEST(ServiceRequest, EchoIsBoundedOverAllChoices) {
  Rig rig(Bytes("a"));
  const auto echo = [&](int tokens, int64_t n, std::optional<int64_t> logprobs) {
    GenerationRequest request = Ask(TokenIds(tokens, 'x'), 0);
    request.n = n;
    request.output.echo = true;
    request.output.logprobs = logprobs;
    return rig.Run(request).status;
  };
  const int max_with_alternatives = kMaxEchoedEntries / 21;
  EXPECT_EQ(ParamOf(echo(kMaxEchoedEntries / 4 + 1, 4, std::nullopt)), "echo");
  EXPECT_EQ(ParamOf(echo(max_with_alternatives / 2 + 1, 2, 20)), "echo");
  EXPECT_TRUE(echo(max_with_alternatives / 2, 2, 20).ok());
  EXPECT_TRUE(echo(max_with_alternatives + 1, 1, 20).ok());
}

GenerationRequest AskForAlternatives(int64_t n, int64_t max_tokens, bool stream = false) {
  GenerationRequest request = Ask("x", max_tokens, stream);
  request.n = n;
  request.output.logprobs = 20;
  return request;
}

TEST(ServiceRequest, UnstreamedLogprobsAreBoundedOverAllChoices) {
  constexpr int kMaxTokens = kMaxHeldLogprobs / 21;
  Rig rig({kToyEos});
  const absl::Status refusal = rig.Run(AskForAlternatives(4, kMaxTokens / 4 + 1)).status;
  EXPECT_TRUE(absl::IsInvalidArgument(refusal));
  EXPECT_THAT(MessageOf(refusal), testing::HasSubstr("stream, or lower n, max_tokens or logprobs"));
  EXPECT_EQ(rig.batcher.stats().generated_tokens, 0);

  EXPECT_TRUE(rig.Run(AskForAlternatives(4, kMaxTokens / 4)).status.ok());
  EXPECT_TRUE(rig.Run(AskForAlternatives(1, 2 * kMaxTokens)).status.ok());
  EXPECT_TRUE(rig.Run(AskForAlternatives(4, kMaxTokens, /*stream=*/true)).status.ok());
  GenerationRequest plain = AskForAlternatives(4, kMaxHeldLogprobs);
  plain.output.logprobs.reset();
  EXPECT_TRUE(rig.Run(plain).status.ok());
}

TEST(ServiceRequest, LogprobsWithoutMaxTokensAreRefusedOnlyOnceTheyOutgrowTheBound) {
  Rig rig({kToyEos});
  GenerationRequest request = AskForAlternatives(16, 0);
  request.stopping.max_tokens.reset();
  EXPECT_TRUE(rig.Run(request).status.ok());
  request.stopping.ignore_eos = true;
  const Outcome outcome = rig.Run(request);
  EXPECT_EQ(ParamOf(outcome.status), "logprobs");
  EXPECT_LT(outcome.usage.completion_tokens, 2 * kMaxHeldLogprobs / 21);
}

TEST(ServiceRequest, LargeOffloadedWorkDoesNotDelayGeneration) {
  std::atomic<bool> answered = false;
  Rig rig(Bytes("a"));
  for (int i = 0; i < 16; ++i) {
    const std::shared_ptr<Ticket> ticket = rig.service.AdmitUnchecked();
    ASSERT_TRUE(ticket->Hold(Ticket::Use::kBody, 1 << 20).ok());
    rig.service.Offload(ticket, [&] { WaitFor([&] { return answered.load(); }); });
  }
  EXPECT_TRUE(rig.Run(Ask("x", 1)).status.ok());
  answered = true;
}

TEST(JsonBounds, CountsStructureButNotText) {
  const std::string deepest = std::string(kMaxJsonDepth, '[') + std::string(kMaxJsonDepth, ']');
  EXPECT_TRUE(CheckJsonBounds(deepest, 100).ok());
  EXPECT_FALSE(CheckJsonBounds("[" + deepest + "]", 100).ok());
  EXPECT_TRUE(CheckJsonBounds(R"(["\",,,[[["])", 2).ok());
  EXPECT_FALSE(CheckJsonBounds(R"(["\\",1])", 2).ok());
}

TEST(ApiKey, OnlyTheWholeKeyPasses) {
  ApiKeyStore keys;
  keys.Replace({{"first", "abc"}, {"second", "xy"}});
  EXPECT_EQ(keys.Authorize("Bearer abc").value_or(""), "first");
  EXPECT_EQ(keys.Authorize("bearer xy").value_or(""), "second");
  for (const char* wrong : {"", "abc", "Bearer ", "Bearer ab", "Bearer abcabc", "Bearer abd"}) {
    EXPECT_TRUE(absl::IsUnauthenticated(keys.Authorize(wrong).status())) << wrong;
  }
}

}  // namespace
}  // namespace spillway
