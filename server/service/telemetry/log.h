#pragma once

// The server's log, on stderr. Every call is safe on any thread.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace spillway {

enum class LogLevel : uint8_t { kInfo, kWarning, kError };

using LogFields = std::vector<std::pair<const char*, std::variant<std::string, int64_t, double>>>;

// Makes each later line a JSON object. Call it before starting any thread. A background thread
// writes those lines, so a stalled reader loses the oldest ones and delays no request.
void UseJsonLog();
bool LogIsJson();

// As text, the line is the message alone, after "warning: " or, for an error, "spillway: ".
// Neither the message nor the fields may hold what a client wrote in a request's body, or a key.
void Log(LogLevel level, std::string_view event, std::string_view message,
         const LogFields& fields = {});

// Waits up to a second for the lines so far to be written. Call it before the process ends.
void FlushLog();

}  // namespace spillway
