#include "server/cli/signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

#include "server/cli/terminal.h"

namespace spillway {
namespace {

std::atomic<bool> interrupt_requested = false;
std::atomic<bool> termination_requested = false;
std::atomic<bool> stop_repeated = false;
std::atomic<bool> hung_up = false;

void OnStopSignal(int signal) {
  if (termination_requested || interrupt_requested) stop_repeated = true;
  if (signal == SIGTERM) {
    termination_requested = true;
  } else if (interrupt_requested.exchange(true)) {
    RestoreTerminal();
    _exit(128 + SIGINT);
  }
}

void Catch(int signal, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(signal, &action, nullptr);
}

}  // namespace

void CatchStopSignals() {
  Catch(SIGINT, OnStopSignal);
  Catch(SIGTERM, OnStopSignal);
}

void CatchHangUp() {
  Catch(SIGHUP, [](int /*signal*/) { hung_up = true; });
}

bool TakeHangUp() { return hung_up.exchange(false); }

bool InterruptRequested() { return interrupt_requested; }

bool TerminationRequested() { return termination_requested; }

bool StopRepeated() { return stop_repeated; }

void ClearInterrupt() { interrupt_requested = false; }

}  // namespace spillway
