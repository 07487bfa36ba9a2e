#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <memory>
#include <stop_token>

#include "server/service/grammar/mask_queue.h"
#include "tests/unit/server/service/rig.h"

namespace spillway {
namespace {

GenerationRequest AskToMatch(std::string pattern) {
  GenerationRequest request = Ask(std::string("x"), 100);
  request.format = {.kind = AnswerFormat::Kind::kRegex, .source = std::move(pattern)};
  return request;
}

// This request keeps a compile thread busy for seconds, and is then refused.
GenerationRequest AskForHugeSchema() {
  std::string schema = R"({"type": "integer", "anyOf": [false)";
  for (int factor = 100; factor <= 1024; ++factor) {
    schema += fmt::format(R"(, {{"multipleOf": {}}})", factor);
  }
  GenerationRequest request = AskToMatch(schema + "]}");
  request.format.kind = AnswerFormat::Kind::kJsonSchema;
  return request;
}

TEST(ServiceGrammar, TheGrammarsEndStopsAModelThatWouldGoOn) {
  Rig rig(Bytes("ab"));
  GenerationRequest request = AskToMatch("(ab){2}a");
  request.stopping.ignore_eos = true;
  const Outcome outcome = rig.Run(request);
  EXPECT_EQ(outcome.whole.text, "ababa");
  EXPECT_EQ(outcome.whole.finish, FinishReason::kStop);
  EXPECT_EQ(outcome.usage.completion_tokens, 5);
  WaitFor([&] { return rig.batcher.stats().running + rig.batcher.stats().waiting == 0; });
}

TEST(ServiceGrammar, SlowCompilesDelayNeitherOtherRequestsNorCancellation) {
  std::array<Inbox, 8> inboxes;
  Rig rig(Bytes("ab"));
  std::vector<std::shared_ptr<Generation>> slow;
  for (Inbox& inbox : inboxes) {
    slow.push_back(
        rig.service.Generate(rig.service.AdmitUnchecked(), AskForHugeSchema, inbox.listener()));
    slow.back()->Next();
  }
  EXPECT_EQ(rig.Run(Ask(std::string("x"), 4)).whole.text, "abab");
  EXPECT_EQ(rig.Run(AskToMatch("aba")).whole.text, "aba");

  slow.back()->Cancel();
  EXPECT_TRUE(absl::IsCancelled(inboxes.back().Wait().end.value()));
  rig.service.Stop();
  EXPECT_TRUE(absl::IsUnavailable(inboxes.front().Wait().end.value()));
}

TEST(MaskQueue, ABusyQueueLeavesThreadsForOthers) {
  std::atomic<int> begun = 0;
  std::atomic<bool> other_ran = false;
  {
    Workers workers;
    const auto ticket = std::make_shared<Ticket>(std::make_shared<MemoryAccount>(1), 0, "");
    const auto busy = std::make_shared<MaskQueue>(workers, ticket);
    for (int i = 0; i < 100; ++i) {
      busy->Post([&, closed = busy->closed()] {
        ++begun;
        WaitFor([&] { return closed.stop_requested(); });
      });
    }
    std::make_shared<MaskQueue>(workers, ticket)->Post([&] { other_ran = true; });
    WaitFor([&] { return other_ran && begun >= 2; });
    busy->Close();
  }
  EXPECT_EQ(begun, 2);
}

}  // namespace
}  // namespace spillway
