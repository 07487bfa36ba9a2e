#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include "base/status.h"
#include "server/cli/terminal.h"
#include "server/service/telemetry/log.h"

namespace spillway {

// Writes and flushes. Returns false if nobody is reading any more, where fmt::print would throw.
inline bool WriteNow(std::FILE* stream, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() &&
         std::fflush(stream) == 0;
}

// Writes one line to stderr, which leaves stdout to a command's results.
inline void TellUser(const std::string& line) { Log(LogLevel::kInfo, "notice", line); }

inline void TellWarning(const std::string& line) { Log(LogLevel::kWarning, "warning", line); }

inline void TellFailure(const absl::Status& cause) {
  // A message may quote a model's files, or what its template raised.
  Log(LogLevel::kError, "failure", WithoutControls(MessageOf(cause)));
}

}  // namespace spillway
