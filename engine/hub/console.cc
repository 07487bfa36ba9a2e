#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <string>

#include "base/sizes.h"
#include "engine/hub/hub.h"

namespace spillway {
namespace {

// Zero if stderr is not a terminal.
size_t TerminalColumns() {
  winsize window{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0) return 0;
  return window.ws_col > 0 ? window.ws_col : 80;
}

// Unlike fmt::print, this does not throw when stderr is closed.
void WriteToConsole(const std::string& text) { std::fputs(text.c_str(), stderr); }

class ConsoleReporter {
 public:
  void Report(const DownloadProgress& progress) {
    const Clock::time_point now = Clock::now();
    const bool starts = progress.file != file_ || progress.done < first_done_;
    const bool ends = progress.done == progress.total;
    if (starts) {
      file_ = progress.file;
      first_done_ = progress.done;
      started_ = shown_ = now;
    }
    const size_t columns = TerminalColumns();
    const bool due = now - shown_ >= (columns > 0 ? kBarInterval : kLineInterval);
    const bool worth_announcing = columns > 0 || progress.total >= kLargeFile;
    if (!due && !ends && !(starts && worth_announcing)) return;
    shown_ = now;
    const std::string figures = Figures(progress, now - started_);
    if (columns == 0) {
      WriteToConsole(fmt::format("downloading {}: {}\n", progress.file, figures));
    } else {
      const std::string line =
          fmt::format("{:<32.32} {} {}", progress.file, Bar(progress), figures);
      // A line that wraps cannot be overwritten.
      WriteToConsole(fmt::format("\r{}\x1b[K{}", line.substr(0, columns - 1), ends ? "\n" : "\r"));
    }
  }

  static void Notice(const std::string& line) {
    WriteToConsole((TerminalColumns() > 0 ? "\x1b[K" : "") + line + "\n");
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kBarInterval{100};
  static constexpr std::chrono::milliseconds kLineInterval{5000};
  static constexpr uint64_t kLargeFile = 16 * kMiB;

  static uint64_t Share(const DownloadProgress& progress, uint64_t whole) {
    return progress.total == 0 ? whole : progress.done * whole / progress.total;
  }

  static std::string Bar(const DownloadProgress& progress) {
    constexpr size_t kWidth = 10;
    return fmt::format("[{:<{}}]", std::string(Share(progress, kWidth), '#'), kWidth);
  }

  [[nodiscard]] std::string Figures(const DownloadProgress& progress,
                                    std::chrono::duration<double> elapsed) const {
    std::string text = fmt::format("{}% of {}", Share(progress, 100), FormatBytes(progress.total));
    if (elapsed.count() < 0.5 || progress.done == first_done_) return text;
    const double rate = static_cast<double>(progress.done - first_done_) / elapsed.count();
    text += fmt::format(", {:.1f}MiB/s", rate / kMiB);
    if (progress.done == progress.total) return text;
    const auto left =
        static_cast<uint64_t>(static_cast<double>(progress.total - progress.done) / rate);
    return text + fmt::format(", {}:{:02}", left / 60, left % 60);
  }

  std::string file_;
  uint64_t first_done_ = 0;
  Clock::time_point started_;
  Clock::time_point shown_;
};

}  // namespace

HubOptions HubOptionsForConsole() {
  HubOptions options;
  options.on_progress = [reporter = ConsoleReporter()](const DownloadProgress& progress) mutable {
    reporter.Report(progress);
  };
  options.on_notice = ConsoleReporter::Notice;
  return options;
}

}  // namespace spillway
