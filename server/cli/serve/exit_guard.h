#pragma once

#include <functional>

#include "server/batcher/ticker.h"

namespace spillway {

// Keeps work that cannot be interrupted, such as a step or a read, from holding up an exit. Once
// `leaving` is true, the guard has a few seconds to be destroyed, or one after a second stop
// signal. Otherwise it ends the process with `exit_status`.
class ExitGuard {
 public:
  ExitGuard(std::function<bool()> leaving, int exit_status);

 private:
  Ticker ticker_;
};

}  // namespace spillway
