// How requests share the host's memory and the service's threads.

#include <gtest/gtest.h>

#include <atomic>
#include <deque>
#include <random>

#include "base/sizes.h"
#include "server/service/admission/ticket.h"
#include "server/service/workers.h"
#include "tests/unit/server/service/rig.h"

namespace spillway {
namespace {

constexpr auto kBody = Ticket::Use::kBody;

class AccountTest : public testing::Test {
 protected:
  static constexpr size_t kLimit = 64 * kMiB;

  std::shared_ptr<Ticket> Open(uint64_t client = 0) {
    return std::make_shared<Ticket>(account_, client, "");
  }

  std::shared_ptr<Ticket> Holding(size_t bytes, uint64_t client = 0) {
    std::shared_ptr<Ticket> ticket = Open(client);
    EXPECT_TRUE(ticket->Hold(kBody, bytes).ok());
    return ticket;
  }

  const std::shared_ptr<MemoryAccount> account_ = std::make_shared<MemoryAccount>(kLimit);
};

TEST_F(AccountTest, ARequestThatCouldNeverFitIsNotToldToRetry) {
  EXPECT_TRUE(absl::IsInvalidArgument(Open()->Hold(kBody, kLimit + kMiB)));
}

TEST_F(AccountTest, AMuchLargerRequestIsEvictedButAnEqualOneIsNot) {
  const auto large = Holding(60 * kMiB);
  EXPECT_TRUE(absl::IsResourceExhausted(Open()->Hold(kBody, 40 * kMiB)));
  EXPECT_FALSE(large->evicted());
  const auto small = Holding(8 * kMiB);
  EXPECT_TRUE(absl::IsResourceExhausted(large->status()));
  EXPECT_FALSE(large->HoldMore(kBody, kMiB).ok());
}

TEST_F(AccountTest, AClientWithManySmallRequestsLosesOneToAnotherClient) {
  std::deque<std::shared_ptr<Ticket>> many;
  for (int i = 0; i < 62; ++i) many.push_back(Holding(kMiB, /*client=*/1));
  EXPECT_FALSE(Open(1)->Hold(kBody, 4 * kMiB).ok());
  EXPECT_TRUE(Open(2)->Hold(kBody, 4 * kMiB).ok());
  EXPECT_TRUE(many.back()->evicted());
  EXPECT_FALSE(many.front()->evicted());
}

TEST_F(AccountTest, TheRequestThatHasWaitedLongestForItsClientIsEvictedFirst) {
  const auto busy = Holding(40 * kMiB);
  const auto slow = Holding(10 * kMiB);
  const auto slowest = Holding(10 * kMiB);
  slow->SetWaitingSince(Ticket::Clock::now() - std::chrono::seconds(10));
  slowest->SetWaitingSince(Ticket::Clock::now() - std::chrono::seconds(20));
  const auto newcomer = Holding(10 * kMiB);
  EXPECT_TRUE(slowest->evicted());
  EXPECT_FALSE(slow->evicted() || busy->evicted());
}

TEST_F(AccountTest, ALargeRequestGetsItsRoomOnceTheSlowHaveLeft) {
  auto slow = Holding(62 * kMiB);
  slow->SetWaitingSince({});
  EXPECT_TRUE(absl::IsResourceExhausted(Open()->Hold(kBody, 40 * kMiB)));
  EXPECT_TRUE(slow->evicted());
  slow.reset();
  EXPECT_TRUE(Open()->Hold(kBody, 40 * kMiB).ok());
}

TEST_F(AccountTest, ClientsOfNearlyEqualSizeDoNotEvictEachOther) {
  const auto larger = Holding(33 * kMiB, /*client=*/1);
  std::deque<std::shared_ptr<Ticket>> smaller;
  for (int i = 0; i < 30; ++i) smaller.push_back(Holding(kMiB, /*client=*/2));
  EXPECT_FALSE(Open(2)->Hold(kBody, kMiB).ok());
  EXPECT_FALSE(larger->evicted());
}

TEST_F(AccountTest, StaysWithinItsLimitWhateverIsAsked) {
  int evictions = 0;
  for (int seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    std::vector<std::shared_ptr<Ticket>> tickets(24);
    for (int turn = 0; turn < 500; ++turn) {
      std::shared_ptr<Ticket>& ticket = tickets[random() % tickets.size()];
      if (ticket && ticket->evicted()) ++evictions;
      if (!ticket || ticket->evicted() || random() % 8 == 0) ticket = Open(random() % 3);
      if (random() % 8 == 0) ticket->SetWaitingSince({});
      const auto use = static_cast<Ticket::Use>(random() % 2);
      const size_t before = ticket->held(use);
      const size_t bytes = random() % (size_t{1} << (14 + random() % 13));
      const bool granted = ticket->Hold(use, bytes).ok();
      ASSERT_EQ(ticket->held(use), granted ? bytes : before);

      size_t remaining = 0;
      for (const auto& other : tickets) {
        if (other && !other->evicted()) {
          remaining += other->held(kBody) + other->held(Ticket::Use::kReading);
        }
      }
      ASSERT_LE(remaining, std::min(kLimit, account_->used()));
      ASSERT_LE(account_->used(), kLimit + kLimit / 4 + tickets.size() * kMiB);
    }
    tickets.clear();
    ASSERT_EQ(account_->used(), 0);
  }
  EXPECT_GT(evictions, 200);
}

using PoolTest = AccountTest;

TEST_F(PoolTest, ClientsTakeTurnsAndASmallTaskPassesItsClientsLargeOnes) {
  std::atomic<bool> begun = false;
  std::atomic<bool> released = false;
  std::string order;
  {
    WorkerPool pool({.name = "test"});
    pool.Post({Open(3), [&] {
                 begun = true;
                 WaitFor([&] { return released.load(); });
               }});
    WaitFor([&] { return begun.load(); });
    for (const char name : {'A', 'B', 'C'}) pool.Post({Open(1), [&, name] { order += name; }, 99});
    pool.Post({Open(1), [&] { order += 's'; }, 1});
    pool.Post({Open(2), [&] { order += '2'; }, 99});
    released = true;
  }
  EXPECT_EQ(order, "A2sBC");
}

TEST_F(PoolTest, AClientCannotTakeEveryThreadAndItsCancelledTasksAreRemoved) {
  std::atomic<int> begun = 0;
  std::atomic<bool> released = false;
  const auto block = [&] {
    ++begun;
    WaitFor([&] { return released.load(); });
  };
  {
    WorkerPool pool({.name = "test", .threads = 2, .threads_per_client = 1});
    const auto leaving = Open(1);
    for (const auto& ticket : {Open(1), leaving, Open(1)}) pool.Post({ticket, block});
    WaitFor([&] { return begun == 1; });
    leaving->Cancel();
    EXPECT_EQ(pool.TakeCancelled().size(), 1);
    pool.Post({Open(2), [&] { released = true; }});
  }
  EXPECT_EQ(begun, 2);
}

}  // namespace
}  // namespace spillway
