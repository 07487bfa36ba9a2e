#pragma once

// Calls of HubOptions' callbacks, which the blocking parts of a download share.

#include <algorithm>
#include <chrono>
#include <string>
#include <thread>

#include "absl/status/status.h"
#include "engine/hub/hub.h"

namespace spillway {

inline void NotifyUser(const HubOptions& options, const std::string& line) {
  if (options.on_notice) options.on_notice(line);
}

inline absl::Status CheckNotCancelled(const HubOptions& options) {
  if (!options.cancelled || !options.cancelled()) return absl::OkStatus();
  return absl::CancelledError("the download was interrupted; run again to resume it");
}

inline absl::Status SleepUnlessCancelled(const HubOptions& options,
                                         std::chrono::milliseconds time) {
  constexpr std::chrono::milliseconds kSlice{50};
  absl::Status status = CheckNotCancelled(options);
  for (; status.ok() && time.count() > 0; time -= kSlice) {
    std::this_thread::sleep_for(std::min(time, kSlice));
    status = CheckNotCancelled(options);
  }
  return status;
}

}  // namespace spillway
