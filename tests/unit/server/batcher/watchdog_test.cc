#include <gtest/gtest.h>

#include "server/batcher/step_watchdog.h"

namespace spillway {
namespace {

// The timeout is so long that only the test's own looks count.
TEST(StepWatchdog, OnlyWorkWithoutProgressIsStuck) {
  int alarms = 0;
  StepWatchdog watchdog(std::chrono::hours(1000), [&] { ++alarms; });
  const auto look = [&](int times) {
    for (int i = 0; i < times; ++i) watchdog.Look();
    return alarms;
  };
  EXPECT_EQ(look(3 * StepWatchdog::kTicks), 0);
  for (int step = 0; step < 3; ++step) {
    EXPECT_EQ(watchdog.Watch([&] { return look(StepWatchdog::kTicks); }), 0);
  }
  watchdog.Watch([&] {
    for (int piece = 0; piece < 3; ++piece) {
      NoteProgress();
      EXPECT_EQ(look(StepWatchdog::kTicks), 0);
    }
    EXPECT_EQ(look(1), 1);
    return 0;
  });
}

}  // namespace
}  // namespace spillway
