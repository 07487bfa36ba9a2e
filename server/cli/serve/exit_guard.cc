#include "server/cli/serve/exit_guard.h"

#include <chrono>
#include <cstdlib>
#include <utility>

#include "server/cli/signals.h"
#include "server/service/telemetry/log.h"

namespace spillway {
namespace {

constexpr std::chrono::milliseconds kGuardTick(100);
// With the default drain, this stays within a supervisor's grace period of 45 s.
constexpr std::chrono::seconds kExitPatience(8);
constexpr std::chrono::seconds kHurriedExitPatience(1);

}  // namespace

ExitGuard::ExitGuard(std::function<bool()> leaving, int exit_status)
    : ticker_(kGuardTick, [leaving = std::move(leaving), exit_status, ticks = 0]() mutable {
        if (!leaving()) return;
        if (++ticks * kGuardTick < (StopRepeated() ? kHurriedExitPatience : kExitPatience)) return;
        Log(LogLevel::kWarning, "exit", "leaving without waiting for the work under way");
        FlushLog();
        std::_Exit(exit_status);
      }) {}

}  // namespace spillway
