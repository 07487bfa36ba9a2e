#include <gmock/gmock.h>

#include "server/cli/bench/bench_command.h"
#include "server/cli/bench/completion_stream.h"
#include "server/cli/bench/stream_timing.h"

namespace spillway {
namespace {

TEST(DecodeWindow, LeavesOutTheStepsThatAlsoPrefill) {
  constexpr int kStreams = 8;
  // One stream starts in each slow step; then a step takes 0.01 s.
  DecodeWindow window(kStreams, 4, 100);
  double now = 0;
  for (int step = 0; step < 100; ++step) {
    now += step < kStreams ? 1 : 0.01;
    for (int stream = 0; stream < kStreams; ++stream) {
      const int order = (stream + 3) % kStreams;
      window.Record(stream, std::max(0, step + 1 - order), now);
    }
  }
  EXPECT_NEAR(window.TokensPerSecond().value(), kStreams / 0.01, 1e-6);
}

TEST(DecodeWindow, CountsChunksOfSeveralTokens) {
  DecodeWindow window(1, 10, 100);
  window.Record(0, 0, 0.5);
  window.Record(0, 3, 1);
  window.Record(0, 12, 2);
  EXPECT_FALSE(window.finished());
  window.Record(0, 19, 3);
  EXPECT_EQ(window.TokensPerSecond().value(), 8);
}

TEST(DecodeWindow, WaitsForAStreamThatIsReadLate) {
  DecodeWindow window(2, 10, 100);
  window.Record(0, 500, 0.1);
  window.Record(0, 501, 0.2);
  window.Record(1, 1, 1);
  window.Record(1, 11, 1.5);
  EXPECT_FALSE(window.finished());
  window.Record(0, 521, 2);
  window.Record(1, 21, 2);
  EXPECT_EQ(window.TokensPerSecond().value(), 40);
}

TEST(DecodeWindow, GivesUpOnAStreamThatIsQueuedOrPreempted) {
  for (const int tokens_before_its_pause : {0, 5}) {
    DecodeWindow window(2, 10, 100);
    window.Record(0, tokens_before_its_pause, 0);
    for (int count = 1; count <= 101; ++count) window.Record(1, count, count);
    EXPECT_TRUE(window.finished());
    EXPECT_FALSE(window.TokensPerSecond().ok());
  }
}

TEST(TokenGapMeter, CountsWholeTheWaitsThatOverlapThePrompt) {
  for (const auto& [first, last, largest] : {std::tuple(22, 32, 12), std::tuple(21, 45, 15)}) {
    TokenGapMeter watch(2);
    watch.Record(0, 1, -100);
    watch.Record(0, 2, 10);
    watch.Record(1, 1, 19);
    watch.RecordArrival(20);
    watch.Record(0, 3, first);
    watch.Record(1, 2, 25);
    watch.Record(0, 4, 30);
    watch.RecordAnswer(31);
    watch.Record(1, 3, 31);
    watch.Record(0, 4, 31.5);  // part of an event
    EXPECT_FALSE(watch.finished());
    watch.Record(0, 5, last);
    watch.Record(1, 4, 100);
    EXPECT_TRUE(watch.finished());
    EXPECT_EQ(watch.largest_gap(), largest);
    EXPECT_EQ(watch.prompt_seconds(), 11);
  }
}

TEST(CompletionStream, CountsTokensWhereverTheBytesAreCut) {
  const std::string_view reply =
      ": keep-alive\n\n"
      R"(data: {"choices":[{"text":"data: [DONE]"}],"usage":{"completion_tokens":1}})"
      "\r\n\r\n"
      R"(data:{"usage":{"completion_tokens": 4},"text":"\"error\":\"completion_tokens\":9"})"
      "\n\ndata: [DONE]\n";
  for (size_t cut = 0; cut < reply.size(); ++cut) {
    CompletionStream stream;
    ASSERT_TRUE(stream.Feed(reply.substr(0, cut)).ok());
    EXPECT_FALSE(stream.done());
    ASSERT_TRUE(stream.Feed(reply.substr(cut)).ok());
    EXPECT_TRUE(stream.done());
    EXPECT_EQ(stream.tokens(), 4);
  }
}

TEST(CompletionStream, ReportsErrorsAndUncountedChunks) {
  const auto error_of = [](const std::string& data) {
    return MessageOf(CompletionStream().Feed("data: " + data + "\n"));
  };
  EXPECT_THAT(error_of(R"({"error":{"message":"no memory"}})"), testing::EndsWith(": no memory"));
  EXPECT_THAT(error_of("<html>"), testing::HasSubstr("<html>"));
  EXPECT_THAT(error_of(R"({"usage":null})"), testing::HasSubstr("continuous_usage_stats"));
}

TEST(BenchRow, GivesTheMedianAndItsLatency) {
  const BenchRow decode{"decode", 16, 512, {4000, 100, 9000}};
  EXPECT_EQ(decode.MedianRate(), 4000);
  EXPECT_EQ(decode.LatencyMs(), 4);
  const BenchRow prefill{"prefill", 1, 4096, {1, 9000, 2000, 2096}};
  EXPECT_EQ(prefill.MedianRate(), 2048);
  EXPECT_EQ(prefill.LatencyMs(), 2000);
  const BenchRow mixed{"mixed", 16, 4096, {1, 2, 3}, {90, 30, 40}};
  EXPECT_EQ(mixed.LatencyMs(), 40);
}

}  // namespace
}  // namespace spillway
