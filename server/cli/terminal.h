#pragma once

// Keeps the user's terminal as it was found, and safe from text that others wrote.

#include <string>
#include <string_view>

namespace spillway {

// Returns valid UTF-8 in which no character but newline and tab can act on a terminal. Escape and
// the other controls become visible symbols, and carriage returns are dropped.
std::string WithoutControls(std::string_view text);

// While it lives, the terminal marks pasted text, and its modes may be changed freely. They are
// restored when it is destroyed, when a signal ends the process, and while the process is
// suspended. The terminal is stdin and stderr, and only one guard may exist.
class TerminalGuard {
 public:
  TerminalGuard();
  TerminalGuard(const TerminalGuard&) = delete;
  TerminalGuard& operator=(const TerminalGuard&) = delete;
  ~TerminalGuard();
};

// For an exit that runs no destructor. It is safe in a signal handler, and without a guard.
void RestoreTerminal();

// Whether the process was suspended and resumed since the last call.
bool TakeResumed();

}  // namespace spillway
