#pragma once

namespace spillway {

// Turns SIGINT and SIGTERM into the flags below, which any thread may poll. A second SIGINT before
// the first is cleared ends the process at once.
void CatchStopSignals();

bool InterruptRequested();
bool TerminationRequested();
inline bool StopRequested() { return InterruptRequested() || TerminationRequested(); }
// Whether one stop signal has followed another.
bool StopRepeated();

void ClearInterrupt();

// Makes SIGHUP set a flag, which TakeHangUp reads and clears.
void CatchHangUp();
bool TakeHangUp();

}  // namespace spillway
