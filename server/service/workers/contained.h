#pragma once

#include <exception>
#include <type_traits>

#include "base/status.h"

namespace spillway {

// Logs the exception, and returns what its request's client is told.
absl::Status ReportException(const std::exception& error);

// Makes an exception, such as running out of memory, fail one request and not the server. `work`
// returns a Status, a StatusOr or nothing.
template <typename Work>
auto Contained(const Work& work) {
  if constexpr (std::is_void_v<decltype(work())>) {
    try {
      work();
      return absl::OkStatus();
    } catch (const std::exception& error) {
      return ReportException(error);
    }
  } else {
    try {
      return work();
    } catch (const std::exception& error) {
      return decltype(work())(ReportException(error));
    }
  }
}

}  // namespace spillway
