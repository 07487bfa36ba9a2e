#include "base/parallel_for.h"

#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <new>
#include <random>
#include <string>
#include <vector>

namespace spillway {
namespace {

TEST(ParallelForTest, RunsEachIndexOnceAndGivesEachThreadItsOwnNumber) {
  std::mt19937 random(1);
  for (int round = 0; round < 50; ++round) {
    const size_t count = random() % 40;
    const int threads = 1 + random() % 6;
    std::vector<int> runs(count);
    std::vector<std::atomic<int>> users(threads);
    const absl::Status status = ParallelFor(count, threads, [&](size_t index, int thread) {
      EXPECT_EQ(++users.at(thread), 1);
      ++runs[index];
      --users.at(thread);
      return absl::OkStatus();
    });
    EXPECT_TRUE(status.ok());
    EXPECT_EQ(runs, std::vector<int>(count, 1));
  }
}

TEST(ParallelForTest, ReturnsTheErrorOfTheLowestIndexAndStartsNoMore) {
  constexpr int kThreads = 4;
  std::latch all_started(kThreads);
  std::atomic<int> runs = 0;
  const absl::Status status = ParallelFor(100, kThreads, [&](size_t index, int) {
    if (++runs <= kThreads) all_started.arrive_and_wait();
    return absl::InternalError(std::to_string(index));
  });
  EXPECT_EQ(status, absl::InternalError("0"));
  EXPECT_EQ(runs, kThreads);
}

TEST(ParallelForTest, RethrowsAWorkersExceptionInTheCaller) {
  std::latch both_started(2);
  const auto body = [&](size_t, int thread) {
    both_started.arrive_and_wait();
    if (thread == 1) throw std::bad_alloc();
    return absl::OkStatus();
  };
  EXPECT_THROW(ParallelFor(2, 2, body).IgnoreError(), std::bad_alloc);
}

}  // namespace
}  // namespace spillway
