#include "server/cli/bench/decode_window.h"

#include <cstdint>

namespace spillway {

void DecodeWindow::Record(int stream, int count, double seconds) {
  if (closed_ || count <= counts_[stream]) return;
  const bool starts = counts_[stream] == 0;
  counts_[stream] = count;
  if (starts && ++started_ == std::ssize(counts_)) {
    last_to_start_ = stream;
    counts_at_opening_ = counts_;
    opened_at_ = seconds;
  } else if (stream == last_to_start_ && count - counts_at_opening_[stream] >= tokens_) {
    closed_ = true;
    closed_at_ = seconds;
  }
}

absl::StatusOr<double> DecodeWindow::TokensPerSecond() const {
  bool together = closed_;
  int64_t total = 0;
  for (size_t stream = 0; together && stream < counts_.size(); ++stream) {
    const int gained = counts_[stream] - counts_at_opening_[stream];
    together = gained >= tokens_ / 2;  // any fewer, and it was preempted
    total += gained;
  }
  if (together) return static_cast<double>(total) / (closed_at_ - opened_at_);
  return absl::FailedPreconditionError(
      fmt::format("the server did not run {} streams together for {} tokens; lower --concurrency, "
                  "or raise its --max-batch, --memory-budget or --max-context",
                  counts_.size(), tokens_));
}

}  // namespace spillway
