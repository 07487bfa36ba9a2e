#pragma once

#include <exception>
#include <type_traits>

#include "base/status.h"
#include "server/service/errors.h"
#include "server/service/telemetry/log.h"

namespace spillway {

// Logs an exception from `work` and returns it as an Internal error, so that running out of memory
// fails one request and not the server. `work` returns a Status, a StatusOr or nothing.
template <typename Work, typename Result = std::invoke_result_t<const Work&>>
std::conditional_t<std::is_void_v<Result>, absl::Status, Result> CatchExceptions(const Work& work) {
  try {
    if constexpr (std::is_void_v<Result>) {
      work();
      return absl::OkStatus();
    } else {
      return work();
    }
  } catch (const std::exception& error) {
    Log(LogLevel::kError, "exception", "a request failed: " + Printable(error.what()));
    return absl::InternalError("the request could not be answered; see the server's log");
  }
}

}  // namespace spillway
