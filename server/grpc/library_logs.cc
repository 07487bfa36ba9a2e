#include "server/grpc/library_logs.h"

#include <google/protobuf/stubs/common.h>

// Later releases of both libraries log through Abseil, and lack these hooks.
#if GOOGLE_PROTOBUF_VERSION < 4022000

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>

#include "server/service/log.h"

namespace spillway {

void CaptureLibraryLogs() {
  gpr_set_log_function([](gpr_log_func_args* line) {
    const bool grave = line->severity == GPR_LOG_SEVERITY_ERROR;
    Log(grave ? LogLevel::kWarning : LogLevel::kInfo, "grpc", line->message);
  });
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel /*level*/, const char* /*file*/, int /*line*/,
         const std::string& message) { Log(LogLevel::kWarning, "protobuf", message); });
}

}  // namespace spillway

#else

void spillway::CaptureLibraryLogs() {}

#endif
