#include <csignal>
#include <new>
#include <system_error>

#include "server/cli/console.h"
#include "server/cli/parsing/command_line.h"
#include "server/service/telemetry/log.h"

namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;

absl::Status RunCatching(const spillway::Command& command) {
  try {
    return command();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        "out of host memory; close other programs, or use a smaller model");
  } catch (const std::system_error& error) {
    return absl::InternalError(error.what());  // such as a limit on threads
  }
}

}  // namespace

int main(int argc, char** argv) {
  // A client or a pipe that closes, or a limit on a file's size, shows as a failed write instead.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);

  const auto command = spillway::ParseCommandLine(argc, argv);
  const absl::Status status = command.ok() ? RunCatching(*command) : command.status();
  if (!status.ok()) spillway::TellFailure(status);
  spillway::FlushLog();
  if (status.ok()) return 0;
  return command.ok() ? kExitFailure : kExitUsage;
}
