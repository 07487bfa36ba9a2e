#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <new>
#include <system_error>

#include "server/cli/command_line.h"
#include "server/cli/console.h"

namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;

int Complain(const std::string& message, int exit_code) {
  spillway::TellUser("spillway: " + message);
  return exit_code;
}

}  // namespace

int main(int argc, char** argv) {
  // A client or a pipe that closes shows as a failed write instead.
  std::signal(SIGPIPE, SIG_IGN);
  spdlog::set_default_logger(spdlog::stderr_logger_mt("spillway"));

  const auto command = spillway::ParseCommandLine(argc, argv);
  if (!command.ok()) return Complain(spillway::MessageOf(command.status()), kExitUsage);
  try {
    const absl::Status status = (*command)();
    return status.ok() ? 0 : Complain(spillway::MessageOf(status), kExitFailure);
  } catch (const std::bad_alloc&) {
    return Complain("out of host memory; close other programs, or use a smaller model",
                    kExitFailure);
  } catch (const std::system_error& error) {
    return Complain(error.what(), kExitFailure);  // such as a limit on threads
  }
}
