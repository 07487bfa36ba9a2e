#include "server/cli/serve/life_cycle.h"

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <utility>

#include "server/cli/console.h"
#include "server/cli/signals.h"
#include "server/service/telemetry/log.h"

namespace spillway {
namespace {

using LifeClock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kGuardTick(100);
// With the default drain, this stays within a supervisor's grace period of 45 s.
constexpr std::chrono::seconds kExitTimeout(8);
constexpr std::chrono::seconds kForcedExitTimeout(1);
// Lets probes and a last scrape see a failure before the ports close.
constexpr std::chrono::seconds kLingerAfterFailure(10);
// A client that has just had a reply may be sending its next request on the same connection.
constexpr std::chrono::milliseconds kQuietBeforeExit(200);

void PollUntil(const std::function<bool()>& condition,
               LifeClock::time_point deadline = LifeClock::time_point::max()) {
  while (!condition() && LifeClock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

void DrainRequests(const RunningServer& server, const DrainOptions& options) {
  const LifeClock::time_point began = LifeClock::now();
  server.service.Drain();
  const int64_t open = server.service.drain_holds();
  Log(LogLevel::kInfo, "draining",
      fmt::format("draining for up to {:g} s (open requests: {}); a second signal stops at once",
                  std::chrono::duration<double>(options.timeout).count(), open),
      {{"open_requests", open}});

  const auto cut_short = [&] { return StopRepeated() || !server.batcher.health().ok(); };
  PollUntil(cut_short, began + std::min(options.delay, options.timeout));
  server.http.StopAdmitting();
  if (server.grpc != nullptr) server.grpc->StopAdmitting();
  LifeClock::time_point last_busy = LifeClock::now();
  const auto quiet = [&] {
    if (server.service.drain_holds() > 0) last_busy = LifeClock::now();
    return LifeClock::now() - last_busy >= kQuietBeforeExit;
  };
  PollUntil([&] { return cut_short() || quiet(); }, began + options.timeout);

  const int64_t left = server.service.drain_holds();
  if (left == 0) {
    Log(LogLevel::kInfo, "drained", "drained: no request is open");
  } else {
    Log(LogLevel::kWarning, "drained",
        fmt::format("the drain is over, so the rest fail (open requests: {})", left),
        {{"open_requests", left}});
  }
}

}  // namespace

ExitGuard::ExitGuard(std::function<bool()> leaving, int exit_status)
    : ticker_(kGuardTick, [leaving = std::move(leaving), exit_status, ticks = 0]() mutable {
        if (!leaving()) return;
        if (++ticks * kGuardTick < (StopRepeated() ? kForcedExitTimeout : kExitTimeout)) return;
        Log(LogLevel::kWarning, "exit", "leaving without waiting for the work under way");
        FlushLog();
        std::_Exit(exit_status);
      }) {}

absl::Status ServeUntilStopped(const RunningServer& server, const DrainOptions& drain) {
  const auto failed = [&] { return !server.batcher.engine_failure().ok(); };
  PollUntil([&] { return StopRequested() || failed(); });
  if (!failed() && !InterruptRequested()) DrainRequests(server, drain);

  absl::Status failure = server.batcher.engine_failure();
  if (!failure.ok()) {
    TellFailure(failure);
    PollUntil(StopRequested, LifeClock::now() + kLingerAfterFailure);
  }
  return failure;
}

}  // namespace spillway
