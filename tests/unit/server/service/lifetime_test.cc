#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <new>
#include <random>
#include <thread>

#include "tests/unit/server/service/rig.h"

namespace spillway {
namespace {

constexpr int kEndless = 1'000'000;

std::shared_ptr<Generation> Open(Service& service, const GenerationRequest& request, Inbox& inbox) {
  return service.Generate(
      service.AdmitUnchecked(), [request] { return request; }, inbox.listener());
}

TEST(ServiceLifetime, IsUnavailableBeforeStartAndAfterStop) {
  const auto go_on = [](const Update& /*update*/) { return true; };
  Service loading;
  EXPECT_TRUE(absl::IsUnavailable(loading.GenerateAndWait(Ask("x", 1), go_on)));

  Rig rig(Bytes("a"));
  Inbox inbox;
  Open(rig.service, Ask("x", kEndless), inbox);
  WaitFor([&] { return rig.batcher.stats().generated_tokens > 0; });
  rig.service.Stop();
  ASSERT_FALSE(inbox.empty());
  EXPECT_TRUE(absl::IsUnavailable(inbox.Wait().end.value_or(absl::OkStatus())));
  EXPECT_TRUE(absl::IsUnavailable(rig.Run(Ask("x", 1)).status));
}

TEST(ServiceLifetime, WhileDrainingItIsNotReadyButServes) {
  Rig rig(Bytes("a"));
  rig.service.Drain();
  EXPECT_TRUE(absl::IsUnavailable(rig.service.health()));
  EXPECT_EQ(rig.Run(Ask("x", 2)).whole.text, "aa");
}

TEST(ServiceLifetime, ALostDeviceFailsEvenAStreamThatIsNotBeingRead) {
  Rig rig(Bytes("a"));
  Inbox unread;
  Open(rig.service, Ask("x", kEndless), unread);
  WaitFor([&] { return rig.batcher.stats().generated_tokens > 0; });
  rig.engine.lost = true;
  EXPECT_THAT(MessageOf(rig.Run(Ask("x", 2)).status), testing::HasSubstr("the device is lost"));
  EXPECT_EQ(unread.Wait().end, rig.batcher.engine_failure());
  EXPECT_EQ(rig.service.health(), rig.batcher.engine_failure());
}

TEST(ServiceLifetime, AStuckStepFailsItsRequestsAndDoesNotDelayStop) {
  Rig rig(Bytes("a"), {.batcher = {.step_timeout = std::chrono::milliseconds(50)}});
  rig.engine.frozen = true;
  const absl::Status status = rig.Run(Ask("x", 2)).status;
  EXPECT_THAT(MessageOf(status), testing::HasSubstr("a step is stuck"));
  EXPECT_EQ(rig.service.health(), status);
  rig.service.Stop();
  rig.batcher.Stop();
  EXPECT_EQ(rig.batcher.engine_failure(), status);
}

TEST(ServiceMetrics, ShowEachFigureOfTheExpertCache) {
  Rig rig(Bytes("a"));
  rig.engine.experts = {1, 2, 3, 4, 6, 7, 8, 9, 10, 0.5, 11, 12};
  const std::vector<std::pair<std::string, double>> samples = {
      {"cache_hits_total", 1},
      {"cache_misses_total", 5},
      {R"(misses_served_total{path="gpu"})", 2},
      {R"(misses_served_total{path="cpu"})", 3},
      {"cache_evictions_total", 4},
      {R"(moved_bytes_total{over="link"})", 6},
      {R"(moved_bytes_total{over="disk"})", 7},
      {"predictions_total", 8},
      {"correct_predictions_total", 9},
      {"prefetches_total", 10},
      {"stalled_seconds_total", 0.5},
      {"host_bytes", 11},
      {"pinned_bytes", 12}};
  for (const auto& [name, value] : samples) {
    EXPECT_EQ(rig.Metric("spillway_expert_" + name), value) << name;
  }
}

TEST(ServiceLifetime, AStreamThatIsNotReadPausesAndLosesNothing) {
  Rig rig(Bytes("abc"));
  Inbox inbox;
  const auto generation = Open(rig.service, Ask("x", 3000), inbox);
  WaitFor([&] { return rig.batcher.stats().generated_tokens >= Outbox::kDefaultCapacity; });
  EXPECT_EQ(rig.Run(Ask("x", 999)).usage.completion_tokens, 999);
  EXPECT_LE(rig.batcher.stats().generated_tokens, 999 + Outbox::kDefaultCapacity + 2);
  EXPECT_TRUE(inbox.empty());

  std::string text;
  for (Update update; !update.end;) {
    generation->Next();
    update = inbox.Wait();
    for (const ReplyChoice& piece : update.choices) text += piece.text;
  }
  ASSERT_EQ(text.size(), 3000);
  for (size_t i = 0; i < text.size(); ++i) ASSERT_EQ(text[i], "abc"[i % 3]);
}

TEST(ServiceLifetime, AStalledReaderIsCancelled) {
  Rig rig(Bytes("a"), {.service = {.stall_timeout = std::chrono::milliseconds(1)}});
  Inbox inbox;
  Open(rig.service, Ask("x", kEndless), inbox);
  EXPECT_TRUE(absl::IsDeadlineExceeded(inbox.Wait().end.value_or(absl::OkStatus())));
  EXPECT_EQ(rig.Metric(R"(spillway_requests_total{outcome="stalled"})"), 1);
  WaitFor([&] { return rig.batcher.stats().running + rig.batcher.stats().waiting == 0; });
}

TEST(ServiceLifetime, NothingButTokensWaitsForTheEngine) {
  Rig rig(Bytes("a"), {.service = {.keep_alive_interval = std::chrono::milliseconds(1)}});
  rig.engine.frozen = true;
  Inbox inbox;
  const auto generation = Open(rig.service, Ask("x", 1), inbox);
  for (int i = 0; i < 2; ++i) {
    generation->Next();
    const Update keep_alive = inbox.Wait();
    EXPECT_TRUE(keep_alive.choices.empty() && !keep_alive.end);
  }
  EXPECT_TRUE(rig.service.health().ok());
  EXPECT_EQ(rig.Metric("spillway_ready"), 1);
  generation->Cancel();
  EXPECT_TRUE(absl::IsCancelled(inbox.Wait().end.value_or(absl::OkStatus())));
}

TEST(ServiceLifetime, TokensFlowWhileEveryIntakeThreadIsBusy) {
  std::atomic<bool> released = false;
  Rig rig(Bytes("a"));
  bool blocked = false;
  const absl::Status status = rig.service.GenerateAndWait(Ask("x", 5000), [&](const Update&) {
    for (int i = 0; i < 64 && !blocked; ++i) {
      rig.service.Offload(rig.service.AdmitUnchecked(),
                          [&] { WaitFor([&] { return released.load(); }); });
    }
    blocked = true;
    return true;
  });
  released = true;
  EXPECT_TRUE(status.ok());
}

TEST(ServiceLifetime, NonFiniteLogitsFailOnlyTheirRequest) {
  Rig rig(Bytes("a"));
  GenerationRequest request = Ask("x", kEndless);
  request.prompts.emplace_back(TokenIds{kNanToken});
  EXPECT_TRUE(absl::IsInternal(rig.Run(request).status));
  EXPECT_EQ(rig.Metric("spillway_non_finite_failures_total"), 1);
  EXPECT_EQ(rig.Metric(R"(spillway_requests_total{outcome="failed"})"), 1);
  EXPECT_EQ(rig.Run(Ask("x", 2)).whole.text, "aa");
}

TEST(ServiceLifetime, AnExceptionWhileReplyingFailsOnlyItsRequest) {
  Rig rig(Bytes("a"));
  for (const bool stream : {false, true}) {
    Inbox inbox;
    const auto listener = [deliver = inbox.listener()](Update update) {
      if (!update.end || update.end->ok()) throw std::bad_alloc();
      deliver(std::move(update));
    };
    rig.service
        .Generate(
            rig.service.AdmitUnchecked(),
            [stream] { return Ask("x", stream ? kEndless : 2, stream); }, listener)
        ->Next();
    EXPECT_TRUE(absl::IsInternal(inbox.Wait().end.value_or(absl::OkStatus())));
    WaitFor([&] { return rig.batcher.stats().running + rig.batcher.stats().waiting == 0; });
  }
  EXPECT_EQ(rig.Run(Ask("x", 2)).whole.text, "aa");
}

TEST(ServiceLifetime, WorkersOutliveTasksAndListenersThatAlwaysThrow) {
  std::atomic<bool> ran = false;
  Rig rig(Bytes("a"));
  for (int i = 0; i < 8; ++i) {
    rig.service.Offload(rig.service.AdmitUnchecked(), [] { throw std::bad_alloc(); });
    rig.service.Generate(
        rig.service.AdmitUnchecked(), [] { return Ask("x", 1, /*stream=*/false); },
        [](const Update& /*update*/) { throw std::bad_alloc(); });
  }
  rig.service.Offload(rig.service.AdmitUnchecked(), [&] { ran = true; });
  WaitFor([&] { return ran.load(); });
  EXPECT_EQ(rig.Run(Ask("x", 2)).whole.text, "aa");
}

// Each client reads, cancels or both at random, and shutdown comes in the middle of it all.
TEST(ServiceLifetime, EveryRequestEndsExactlyOnce) {
  constexpr int kClients = 6;
  constexpr int kRequestsEach = 200;
  Rig rig(Bytes("abc"));
  std::atomic<int> ends = 0;
  std::vector<Inbox> inboxes(kClients);
  const auto client = [&](int id) {
    std::mt19937 random(id);
    for (int i = 0; i < kRequestsEach; ++i) {
      GenerationRequest request = Ask("x", static_cast<int>(random() % 20), random() % 2 == 0);
      request.n = 1 + static_cast<int>(random() % 2);
      const auto generation = Open(rig.service, request, inboxes[id]);
      do {
        if (random() % 4 == 0) generation->Cancel();
        generation->Next();
      } while (!inboxes[id].Wait().end);
      generation->Next();
      generation->Cancel();
      if (++ends == kClients * kRequestsEach * 3 / 4) rig.service.Stop();
    }
  };
  {
    std::vector<std::jthread> clients(kClients);
    for (int id = 0; id < kClients; ++id) clients[id] = std::jthread(client, id);
  }
  rig.service.Stop();
  for (const Inbox& inbox : inboxes) EXPECT_TRUE(inbox.empty());
  double counted = 0;
  for (const char* outcome : {"completed", "cancelled", "unavailable"}) {
    const double count =
        rig.Metric(fmt::format(R"(spillway_requests_total{{outcome="{}"}})", outcome));
    EXPECT_GT(count, 0) << outcome;
    counted += count;
  }
  EXPECT_EQ(counted, kClients * kRequestsEach);
}

}  // namespace
}  // namespace spillway
