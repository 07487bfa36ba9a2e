#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <latch>
#include <random>

namespace spillway {
namespace {

constexpr std::chrono::milliseconds kLongerThanASpin(8);

TEST(ThreadPoolTest, RunsEveryTaskOnceWhetherWorkersSpinOrSleep) {
  for (const int threads : {1, 2, 9}) {
    const auto pool = ThreadPool::Start(threads).value();
    std::mt19937 random(threads);
    std::vector<std::atomic<bool>> busy(threads);
    for (int loop = 0; loop < 3000; ++loop) {
      if (loop % 200 == 0) std::this_thread::sleep_for(kLongerThanASpin);
      std::vector<int> runs(random() % 40);
      pool->Run(static_cast<int>(runs.size()), [&](int index, int thread) {
        EXPECT_FALSE(busy.at(thread).exchange(true));
        ++runs.at(index);
        busy.at(thread) = false;
      });
      ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
    }
  }
}

// Each task waits for the others, so this ends only if every worker wakes, and then the caller.
TEST(ThreadPoolTest, WakesEverySleeper) {
  constexpr int kThreads = 4;
  const auto pool = ThreadPool::Start(kThreads).value();
  for (int loop = 0; loop < 10; ++loop) {
    std::this_thread::sleep_for(kLongerThanASpin);
    std::latch started(kThreads);
    std::atomic<int> finished = 0;
    pool->Run(kThreads, [&](int /*index*/, int thread) {
      started.arrive_and_wait();
      if (thread != 0) std::this_thread::sleep_for(kLongerThanASpin);
      ++finished;
    });
    EXPECT_EQ(finished, kThreads);
  }
}

TEST(ThreadPoolTest, VisitsEveryRowOnce) {
  const auto pool = ThreadPool::Start(3).value();
  for (const int rows : {0, 1, 13, 1000}) {
    for (const int values_per_row : {0, 1, 576, 200000}) {
      std::vector<int> visits(rows);
      pool->ForEachRow(rows, values_per_row, [&](int row) { ++visits.at(row); });
      EXPECT_EQ(visits, std::vector<int>(rows, 1));
    }
  }
}

int RunnableThreads() {
  int runnable = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string line;
    std::getline(std::ifstream(task.path() / "stat"), line);
    if (line.find(") R ") != std::string::npos) ++runnable;
  }
  return runnable;
}

TEST(ThreadPoolTest, IdleWorkersSleep) {
  const auto pool = ThreadPool::Start(4).value();
  pool->Run(100, [](int /*index*/, int /*thread*/) {});
  for (int attempt = 0; attempt < 3000 && RunnableThreads() > 1; ++attempt) {
    std::this_thread::sleep_for(kLongerThanASpin);
  }
  EXPECT_LE(RunnableThreads(), 1);
}

}  // namespace
}  // namespace spillway
