#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include "kernels/api/status.h"

namespace spillway {

// Writes at once. False if nobody is reading any more, which unlike fmt::print throws nothing.
inline bool WriteNow(std::FILE* stream, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() &&
         std::fflush(stream) == 0;
}

// One line on stderr, which leaves stdout to a command's results.
inline void TellUser(const std::string& line) { WriteNow(stderr, line + "\n"); }

inline void TellFailure(const absl::Status& cause) { TellUser("spillway: " + MessageOf(cause)); }

}  // namespace spillway
