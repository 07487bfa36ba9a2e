#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "kernels/cpu/matmul/task_scheduling.h"

namespace spillway {
namespace {

TEST(ShrinkingTasksTest, CoverEveryItemOnceInTasksThatNeverGrow) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    const auto items = static_cast<int>(random() % (1U << random() % 30));
    const auto min_size = static_cast<int>(1 + random() % 20);
    const ShrinkingTasks tasks(items, min_size, static_cast<int>(1 + random() % 70));
    Interval before = {-items, 0};
    for (int i = 0; i < tasks.count(); before = tasks[i++]) {
      const auto [begin, end] = tasks[i];
      ASSERT_EQ(begin, before.end);
      ASSERT_GE(end - begin, end == items ? 1 : min_size);
      ASSERT_LE(end - begin, before.end - before.begin);
    }
    ASSERT_EQ(before.end, items);
  }
}

// Each task goes to the thread that is free first, as in the pool.
TEST(ShrinkingTasksTest, FastAndSlowThreadsFinishTogether) {
  constexpr int kItems = 1120;
  for (const int threads : {2, 8, 15, 32}) {
    const ShrinkingTasks tasks(kItems, 1, threads);
    std::vector<int> free_at(threads);
    for (int i = 0; i < tasks.count(); ++i) {
      const auto thread = std::ranges::min_element(free_at);
      const int item_time = 1 + (thread - free_at.begin()) % 2;
      *thread += item_time * (tasks[i].end - tasks[i].begin);
    }
    const auto [first, last] = std::ranges::minmax(free_at);
    EXPECT_LE(last - first, 2) << threads << " threads";
  }
}

}  // namespace
}  // namespace spillway
