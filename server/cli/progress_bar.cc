#include "server/cli/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "server/cli/console.h"

namespace spillway {
namespace {

constexpr std::chrono::milliseconds kRedrawInterval(100);
constexpr std::chrono::seconds kProgressLineInterval(15);
constexpr size_t kBarWidth = 20;

// Zero if stderr is not a terminal.
size_t StderrColumns() {
  winsize window{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0) return 0;
  return window.ws_col > 0 ? window.ws_col : 80;
}

}  // namespace

void ProgressBar::Show(std::string_view stage, double done, const std::string& detail) {
  done = std::clamp(done, 0.0, 1.0);
  const Clock::time_point now = Clock::now();
  const size_t columns = StderrColumns();
  if (stage != stage_) {
    stage_ = stage;
    first_done_ = done;
    began_ = now;
  } else if (now - shown_ < (columns > 0 ? kRedrawInterval : kProgressLineInterval)) {
    return;
  }
  shown_ = now;

  std::string figures = fmt::format("{}%", static_cast<int>(100 * done));
  if (!detail.empty()) figures += ", " + detail;
  if (now - began_ >= std::chrono::seconds(1) && done > first_done_ && done < 1) {
    const auto left = (now - began_) * ((1 - done) / (done - first_done_));
    figures += fmt::format(", {} left", FormatDuration(left));
  }
  if (columns == 0) {
    TellUser(fmt::format("{}: {}", stage, figures));
    return;
  }
  const std::string filled(static_cast<size_t>(done * kBarWidth), '#');
  const std::string line = fmt::format("{} [{:<{}}] {}", stage, filled, kBarWidth, figures);
  // A line that wraps cannot be overwritten.
  WriteNow(stderr, fmt::format("\r{}\x1b[K", line.substr(0, columns - 1)));
  drawn_ = true;
}

void ProgressBar::Clear() {
  if (drawn_) WriteNow(stderr, "\r\x1b[K");
  drawn_ = false;
}

std::string FormatDuration(std::chrono::duration<double> duration) {
  if (duration.count() < 9.95) return fmt::format("{:.1f} s", duration.count());
  const int64_t seconds = std::llround(duration.count());
  if (seconds < 60) return fmt::format("{} s", seconds);
  if (seconds < 3600) return fmt::format("{} min {} s", seconds / 60, seconds % 60);
  return fmt::format("{} h {} min", seconds / 3600, seconds / 60 % 60);
}

}  // namespace spillway
