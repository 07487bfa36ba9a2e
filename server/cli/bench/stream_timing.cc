#include "server/cli/bench/stream_timing.h"

namespace spillway {
namespace {

// A very small model generates hundreds of tokens while another request is still being sent.
constexpr double kMinWaitSeconds = 2;

}  // namespace

void DecodeWindow::Record(int stream, int count, double seconds) {
  if (finished() || count <= counts_[stream]) return;
  const bool starts = counts_[stream] == 0;
  counts_[stream] = count;
  if (starts) {
    latest_start_ = seconds;
    if (++started_ < std::ssize(counts_)) return;
    last_to_start_ = stream;
    counts_at_opening_ = counts_;
  } else if (stream == last_to_start_ && Gained(stream) >= tokens_ && AllKeptUpWith(stream)) {
    closed_ = true;
    closed_at_ = seconds;
  } else {
    given_up_ = count > max_tokens_ && seconds - latest_start_ > kMinWaitSeconds;
  }
}

bool DecodeWindow::AllKeptUpWith(int stream) const {
  for (int other = 0; other < std::ssize(counts_); ++other) {
    if (Gained(other) < 0.75 * Gained(stream)) return false;
  }
  return true;
}

absl::StatusOr<double> DecodeWindow::TokensPerSecond() const {
  if (!closed_) {
    return absl::FailedPreconditionError(
        fmt::format("the server did not run {} streams together for {} tokens; lower "
                    "--concurrency, or raise its --max-batch, --memory-budget or --max-context",
                    counts_.size(), tokens_));
  }
  double total = 0;
  for (int stream = 0; stream < std::ssize(counts_); ++stream) total += Gained(stream);
  return total / (closed_at_ - latest_start_);
}

}  // namespace spillway
