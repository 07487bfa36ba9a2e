#include <gtest/gtest.h>

#include "tests/unit/server/batcher/harness.h"

namespace spillway {
namespace {

constexpr int kStateTokens = 20;
constexpr EngineLimits kWithStates = FakeEngine::LimitsWith(/*page_tokens=*/4, kStateTokens);

// The first `shared` tokens of the request's prompt, and then others.
TokenRequest DivergingAfter(const TokenRequest& request, int shared, int32_t next) {
  TokenRequest other = MakeRequest(0, 1);
  other.prompt.assign(request.prompt.begin(), request.prompt.begin() + shared);
  other.prompt.insert(other.prompt.end(), 30, (request.prompt.at(shared) + next) % kPoisonToken);
  return other;
}

int CachedTokensAlone(Harness& harness, const TokenRequest& request) {
  const Client& client = harness.Add(request);
  harness.Finish();
  return client.cached_tokens;
}

TEST(Snapshots, ARepeatedPromptResumesAtItsLastPage) {
  Harness harness(kWithStates);
  EXPECT_EQ(CachedTokensAlone(harness, MakeRequest(100, 1)), 0);
  EXPECT_EQ(CachedTokensAlone(harness, MakeRequest(100, 1)), 96);
}

TEST(Snapshots, TheNextTurnResumesAfterTheAnswer) {
  Harness harness(kWithStates);
  const Client& first = harness.Add(MakeRequest(20, 22));
  harness.Finish();
  TokenRequest next = first.request;
  for (const OutputToken& token : first.tokens) next.prompt.push_back(token.token);
  EXPECT_EQ(CachedTokensAlone(harness, next), 41);
}

TEST(Snapshots, AnotherChatResumesAtTheBoundaryBeforeItDiverges) {
  Harness harness(kWithStates);
  TokenRequest request = MakeRequest(150, 1);
  request.reuse.boundaries = {42, 101};
  CachedTokensAlone(harness, request);
  EXPECT_EQ(CachedTokensAlone(harness, DivergingAfter(request, 110, 1)), 100);
  EXPECT_EQ(CachedTokensAlone(harness, DivergingAfter(request, 45, 1)), 40);
}

TEST(Snapshots, WherePromptsDivergedOnceTheThirdResumes) {
  Harness harness(kWithStates);
  const TokenRequest request = MakeRequest(150, 1);
  CachedTokensAlone(harness, request);
  EXPECT_EQ(CachedTokensAlone(harness, DivergingAfter(request, 70, 1)), 0);
  EXPECT_EQ(CachedTokensAlone(harness, DivergingAfter(request, 70, 2)), 68);
}

TEST(Snapshots, ChoicesAndABurstComputeWhatTheyShareOnce) {
  Harness harness(kWithStates);
  const TokenRequest request = harness.Add(MakeRequest(150, 5)).request;
  const Client& choice = harness.Add(request);
  const Client& other = harness.Add(DivergingAfter(request, 90, 1));
  harness.Finish();
  EXPECT_EQ(choice.cached_tokens, 148);
  EXPECT_EQ(other.cached_tokens, 88);
}

TEST(Snapshots, NoneIsKeptOfAnAnswerThatWillNotReturn) {
  Harness harness(kWithStates);
  TokenRequest request = MakeRequest(50, 40);
  request.reuse.output = false;
  CachedTokensAlone(harness, request);
  EXPECT_EQ(harness.engine.prefixes().snapshots(), 1);
}

TEST(Snapshots, AdmissionLeavesRoomForEachState) {
  Harness harness(kWithStates);
  harness.engine.capacity = 4 * (kStateTokens + 10) + 5;
  for (int seed = 0; seed < 8; ++seed) harness.Add(MakeRequest(3, 8, seed));
  harness.Finish();
  EXPECT_EQ(std::ranges::max(harness.engine.steps, {}, &FakeEngine::Step::sequences).sequences, 4);
  EXPECT_EQ(harness.scheduler.counters().preemptions, 0);
}

}  // namespace
}  // namespace spillway
