#include "server/service/workers/contained.h"

#include "server/service/errors.h"
#include "server/service/telemetry/log.h"

namespace spillway {

absl::Status ReportException(const std::exception& error) {
  Log(LogLevel::kError, "exception", "a request failed: " + Printable(error.what()));
  return absl::InternalError("the request could not be answered; see the server's log");
}

}  // namespace spillway
