#include "server/cli/loading/download_log.h"

#include <chrono>
#include <string>

#include "server/service/telemetry/log.h"

namespace spillway {

HubOptions HubOptionsForLog() {
  if (!LogIsJson()) return HubOptionsForConsole();
  using Clock = std::chrono::steady_clock;
  HubOptions options;
  options.on_notice = [](const std::string& line) { Log(LogLevel::kInfo, "notice", line); };
  options.on_progress = [file = std::string(),
                         due = Clock::time_point()](const DownloadProgress& progress) mutable {
    if (progress.file == file && progress.done < progress.total && Clock::now() < due) return;
    file = progress.file;
    due = Clock::now() + std::chrono::seconds(5);
    Log(LogLevel::kInfo, "downloading", "downloading " + file,
        {{"file", file},
         {"bytes", static_cast<int64_t>(progress.done)},
         {"total_bytes", static_cast<int64_t>(progress.total)}});
  };
  return options;
}

}  // namespace spillway
