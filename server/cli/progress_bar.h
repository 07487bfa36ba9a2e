#pragma once

#include <chrono>
#include <string>
#include <string_view>

namespace spillway {

// Shows the progress of long work on stderr, with the time left in its stage. A terminal gets a
// bar. Anything else gets a line at the start of each stage, and then one every 15 seconds.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { Clear(); }

  // `done` rises from 0 to 1 in each stage.
  void Show(std::string_view stage, double done, const std::string& detail);
  // Erases the bar, so that other output can be written.
  void Clear();

 private:
  using Clock = std::chrono::steady_clock;

  std::string stage_;
  double first_done_ = 0;
  Clock::time_point began_;
  Clock::time_point shown_;
  bool drawn_ = false;
};

// "0.4 s", "42 s", "3 min 5 s", "2 h 10 min"
std::string FormatDuration(std::chrono::duration<double> duration);

}  // namespace spillway
