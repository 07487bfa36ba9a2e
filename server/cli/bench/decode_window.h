#pragma once

#include <cstdint>
#include <vector>

#include "base/status.h"

namespace spillway {

// Measures decoding while all streams run. Early streams decode while later prompts still prefill,
// so the window opens with the first token of the last stream to start. It closes when that stream
// has had `tokens` more, and the others have kept up with it. As one stream sets both edges, they
// cut a step at the same place.
class DecodeWindow {
 public:
  // No stream should need more than `most_tokens` if the server runs them all together.
  DecodeWindow(int streams, int tokens, int64_t most_tokens)
      : tokens_(tokens), most_tokens_(most_tokens), counts_(streams) {}

  // `count` is the stream's total so far. Call it in order of time.
  void Record(int stream, int count, double seconds);
  // Closed, or given up because some stream is evidently queued or preempted.
  [[nodiscard]] bool settled() const { return closed_ || given_up_; }

  // Of all streams together. An error unless the window closed.
  [[nodiscard]] absl::StatusOr<double> TokensPerSecond() const;

 private:
  [[nodiscard]] int Gained(int stream) const {
    return counts_[stream] - counts_at_opening_[stream];
  }
  [[nodiscard]] bool AllKeptUpWith(int stream) const;

  int tokens_;
  int64_t most_tokens_;
  std::vector<int> counts_;
  std::vector<int> counts_at_opening_;
  int started_ = 0;
  int last_to_start_ = -1;  // once all have started
  bool closed_ = false;
  bool given_up_ = false;
  double latest_start_ = 0;
  double closed_at_ = 0;
};

}  // namespace spillway
