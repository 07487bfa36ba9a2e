#include "server/service/contained.h"

#include <spdlog/spdlog.h>

#include "server/service/errors.h"

namespace spillway {

absl::Status ReportException(const std::exception& error) {
  spdlog::error("a request failed: {}", Printable(error.what()));
  return absl::InternalError("the request could not be answered; see the server's log");
}

}  // namespace spillway
