#include "server/grpc/library_logs.h"

#include <google/protobuf/stubs/common.h>

// Later releases of both libraries log through Abseil, and lack these hooks.
#if GOOGLE_PROTOBUF_VERSION < 4022000

#include <fmt/core.h>
#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>

#include <cstdlib>
#include <mutex>
#include <set>
#include <string>

#include "server/service/telemetry/log.h"

namespace spillway {
namespace {

void LogLibraryText(gpr_log_func_args* line) {
  const bool is_error = line->severity == GPR_LOG_SEVERITY_ERROR;
  Log(is_error ? LogLevel::kWarning : LogLevel::kInfo, "grpc", line->message);
}

void LogLibraryPlaceOnce(gpr_log_func_args* line) {
  struct Logged {
    std::mutex mutex;
    std::set<std::string> places;
  };
  static Logged& logged = *new Logged;  // gRPC's threads can outlive main
  const std::string place = fmt::format("{}:{}", line->file, line->line);
  const std::scoped_lock lock(logged.mutex);
  if (!logged.places.insert(place).second) return;
  Log(LogLevel::kWarning, "grpc",
      fmt::format("gRPC met a fault at {}; set GRPC_VERBOSITY=error to log each one's text",
                  place));
}

}  // namespace

void CaptureLibraryLogs() {
  const bool verbose = std::getenv("GRPC_VERBOSITY") != nullptr;
  gpr_set_log_function(verbose ? LogLibraryText : LogLibraryPlaceOnce);
  google::protobuf::SetLogHandler(nullptr);
}

}  // namespace spillway

#else

void spillway::CaptureLibraryLogs() {}

#endif
