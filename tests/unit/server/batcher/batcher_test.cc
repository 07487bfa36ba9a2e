#include "server/batcher/batcher.h"

#include <gmock/gmock.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "server/batcher/step_watchdog.h"
#include "tests/unit/server/batcher/harness.h"

namespace spillway {
namespace {

class Event {
 public:
  void Set() {
    const std::lock_guard lock(mutex_);
    set_ = true;
    changed_.notify_all();
  }
  void Wait() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return set_; });
  }
  void WaitAndReset() {
    Wait();
    const std::lock_guard lock(mutex_);
    set_ = false;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool set_ = false;
};

// Reads only when woken, so a lost wake-up hangs the test.
struct WokenClient : Client {
  explicit WokenClient(const TokenRequest& wanted) {
    request = wanted;
    outbox = std::make_shared<Outbox>([woken = woken] { woken->Set(); }, Harness::kOutboxCapacity);
  }
  absl::Status SubmitTo(Batcher& batcher) { return batcher.Submit(request, outbox); }
  void ReadToEnd() {
    while (!ending) {
      woken->WaitAndReset();
      Read();
    }
    ExpectSameAsAlone();
  }

  std::shared_ptr<Event> woken = std::make_shared<Event>();
};

// No step is collected until the gate is set. Each then gives `status`.
struct GatedEngine : FakeEngine {
  explicit GatedEngine(const absl::Status& status = absl::OkStatus()) {
    on_collect = [this, status] {
      gate.Wait();
      return status;
    };
  }

  Event gate;
};

TEST(Outbox, WakesOnceForEachTakeAndThenDropsItsCallback) {
  auto wakes = std::make_shared<int>(0);
  Outbox outbox([wakes] { ++*wakes; }, 2);
  outbox.Post(OutputToken{}, std::nullopt);
  EXPECT_FALSE(outbox.full());
  outbox.Post(OutputToken{}, std::nullopt);
  EXPECT_TRUE(outbox.full());
  EXPECT_EQ(*wakes, 1);
  EXPECT_EQ(outbox.Take().tokens.size(), 2);
  EXPECT_FALSE(outbox.full());
  outbox.Post(std::nullopt, Ending{});
  EXPECT_EQ(*wakes, 2);
  EXPECT_EQ(wakes.use_count(), 1);
}

// The timeout is so long that only the test's own ticks count.
TEST(StepWatchdog, OnlyWorkWithoutProgressIsStuck) {
  int alarms = 0;
  StepWatchdog watchdog(std::chrono::hours(1000), [&] { ++alarms; });
  const auto tick = [&](int times) {
    for (int i = 0; i < times; ++i) watchdog.Tick();
    return alarms;
  };
  EXPECT_EQ(tick(3 * StepWatchdog::kTicks), 0);
  for (int step = 0; step < 3; ++step) {
    EXPECT_EQ(watchdog.Watch([&] { return tick(StepWatchdog::kTicks); }), 0);
  }
  watchdog.Watch([&] {
    for (int piece = 0; piece < 3; ++piece) {
      NoteProgress();
      EXPECT_EQ(tick(StepWatchdog::kTicks), 0);
    }
    EXPECT_EQ(tick(1), 1);
    return 0;
  });
}

TEST(Batcher, TakesABurstThatFitsAndRefusesTheRestWhileTheEngineIsBusy) {
  GatedEngine engine;
  Batcher batcher(engine, {.max_batch = 2, .max_queue = 3});
  std::deque<WokenClient> clients;
  const auto submit_one = [&] { return clients.emplace_back(MakeRequest(5, 5)).SubmitTo(batcher); };
  const auto submit_group = [&](int size) {
    return batcher.Submit(std::vector(size, Submission{MakeRequest(5, 5), nullptr}));
  };
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(submit_one().ok());
  EXPECT_TRUE(absl::IsResourceExhausted(submit_group(2)));
  EXPECT_TRUE(absl::IsInvalidArgument(submit_group(6)));
  EXPECT_TRUE(submit_one().ok());
  EXPECT_TRUE(absl::IsResourceExhausted(submit_group(1)));
  const BatcherStats busy = batcher.stats();
  EXPECT_EQ(busy.running + busy.waiting, 5);

  engine.gate.Set();
  for (WokenClient& client : clients) client.ReadToEnd();
  const BatcherStats idle = batcher.stats();
  EXPECT_EQ(idle.running + idle.waiting, 0);
  EXPECT_EQ(idle.generated_tokens, 25);
  EXPECT_EQ(idle.memory.budget, engine.memory().budget);
  EXPECT_EQ(idle.experts.hits, engine.expert_stats().hits);
}

TEST(Batcher, AQueueThatOneClientHasFilledStillTakesAnother) {
  GatedEngine engine;
  Batcher batcher(engine, {.max_batch = 2, .max_queue = 8});
  std::deque<WokenClient> clients;
  const auto submit = [&](uint64_t sender) {
    WokenClient& client = clients.emplace_back(MakeRequest(5, 5));
    client.request.owner = {sender, clients.size()};
    absl::Status status = batcher.Submit(client.request, client.outbox);
    if (!status.ok()) clients.pop_back();
    return status;
  };
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(submit(1).ok());
  EXPECT_TRUE(absl::IsResourceExhausted(submit(1)));
  EXPECT_TRUE(submit(2).ok());
  EXPECT_TRUE(absl::IsResourceExhausted(submit(3)));
  engine.gate.Set();
  for (WokenClient& client : clients) client.ReadToEnd();
}

TEST(Batcher, FollowsConstraintsThatAnswerOnOtherThreads) {
  FakeEngine engine(FakeEngine::LimitsWith(/*page_tokens=*/4));
  engine.capacity = 200;
  Batcher batcher(engine, {});
  const auto keep_asking = [&](int thread) {
    for (int round = 0; round < 20; ++round) {
      WokenClient client(MakeRequest(40 + thread % 2, 30, round));
      const auto heard = std::make_shared<std::atomic<int>>(0);
      const auto constraint = std::make_shared<TokenConstraint>([heard](int32_t) { ++*heard; });
      client.grammar.emplace();
      ASSERT_TRUE(batcher.Submit({{client.request, client.outbox, constraint}}).ok());
      std::vector<int32_t> output;
      while (!client.ending) {
        if (constraint->masks_given() == std::ssize(output))
          constraint->SetMask({{FakeMask(output)}});
        client.woken->WaitAndReset();
        client.Read();
        if (client.tokens.size() > output.size()) output.push_back(client.tokens.back().token);
      }
      client.ExpectSameAsAlone();
      EXPECT_EQ(*heard, 29);
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (int thread = 0; thread < 6; ++thread) threads.emplace_back(keep_asking, thread);
}

TEST(Batcher, HasRoomAsSoonAsAClientHasItsEnding) {
  FakeEngine engine;
  Batcher batcher(engine, {.max_batch = 1, .max_queue = 0});
  for (int seed = 0; seed < 200; ++seed) {
    WokenClient client(MakeRequest(3, 2, seed));
    ASSERT_TRUE(client.SubmitTo(batcher).ok());
    client.ReadToEnd();
  }
}

TEST(Batcher, ALostDeviceEndsEveryRequest) {
  GatedEngine engine(absl::InternalError("it fell off the bus"));
  Batcher batcher(engine, {.max_batch = 1});
  std::deque<WokenClient> clients;
  for (int i = 0; i < 3; ++i) {
    EXPECT_TRUE(clients.emplace_back(MakeRequest(5, 5)).SubmitTo(batcher).ok());
  }
  EXPECT_TRUE(batcher.health().ok());
  engine.gate.Set();
  for (WokenClient& client : clients) {
    client.ReadToEnd();
    EXPECT_EQ(client.reason(), EndReason::kUnavailable);
  }
  EXPECT_THAT(MessageOf(batcher.health()), testing::HasSubstr("fell off the bus"));
  EXPECT_EQ(batcher.engine_failure(), batcher.health());
  EXPECT_TRUE(absl::IsUnavailable(WokenClient(MakeRequest(5, 5)).SubmitTo(batcher)));
}

TEST(Batcher, EndsEachAcceptedRequestOnceWhenStoppedUnderLoad) {
  FakeEngine engine;
  engine.capacity = 200;
  Batcher batcher(engine, {});
  std::atomic<int> ended = 0;
  Event enough;
  const auto keep_asking = [&](int thread) {
    for (int seed = thread;; seed += 7) {
      WokenClient client(MakeRequest(1 + seed % 60, seed % 50, seed));
      if (!client.SubmitTo(batcher).ok()) return;
      if (seed % 5 == 0) client.outbox->Cancel();
      client.ReadToEnd();
      EXPECT_GE(batcher.stats().waiting, 0);
      if (++ended == 100) enough.Set();
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(6);
    for (int thread = 0; thread < 6; ++thread) threads.emplace_back(keep_asking, thread);
    enough.Wait();
    batcher.Stop();
  }
  EXPECT_EQ(batcher.stats().running + batcher.stats().waiting, 0);
  EXPECT_TRUE(batcher.engine_failure().ok());
  EXPECT_EQ(engine.cached(), 0);
  EXPECT_EQ(engine.in_flight(), 0);
}

}  // namespace
}  // namespace spillway
