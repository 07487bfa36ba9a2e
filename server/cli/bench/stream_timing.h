#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/status.h"

namespace spillway {

// Measures decoding while all streams run. Early streams decode while later prompts still prefill,
// so the window opens with the first token of the last stream to start. It closes when that stream
// has had `tokens` more, and the others have kept up with it. As one stream sets both edges, they
// cut a step at the same place.
class DecodeWindow {
 public:
  // No stream should need more than `max_tokens` if the server runs them all together.
  DecodeWindow(int streams, int tokens, int64_t max_tokens)
      : tokens_(tokens), max_tokens_(max_tokens), counts_(streams) {}

  // `count` is the stream's total so far. Call it in order of time.
  void Record(int stream, int count, double seconds);
  // True once the window has closed, or once some stream is evidently queued or preempted.
  [[nodiscard]] bool finished() const { return closed_ || given_up_; }

  // Returns the rate of all streams together, or an error if the window did not close.
  [[nodiscard]] absl::StatusOr<double> TokensPerSecond() const;

 private:
  [[nodiscard]] int Gained(int stream) const {
    return counts_[stream] - counts_at_opening_[stream];
  }
  [[nodiscard]] bool AllKeptUpWith(int stream) const;

  int tokens_;
  int64_t max_tokens_;
  std::vector<int> counts_;
  std::vector<int> counts_at_opening_;
  int started_ = 0;
  int last_to_start_ = -1;  // once all have started
  bool closed_ = false;
  bool given_up_ = false;
  double latest_start_ = 0;
  double closed_at_ = 0;
};

// Finds the longest wait between two tokens of one stream while another prompt is read. Every wait
// that overlaps the time from that prompt's arrival to its answer counts whole. Call in order of
// time, and note the arrival only once every stream has had a token.
class TokenGapMeter {
 public:
  explicit TokenGapMeter(int streams) : streams_(streams) {}

  void RecordArrival(double seconds) { arrived_ = arrived_.value_or(seconds); }
  void RecordAnswer(double seconds) { answered_ = answered_.value_or(seconds); }

  // `count` is the stream's total so far.
  void Record(int index, int count, double seconds) {
    Stream& stream = streams_[index];
    if (count <= stream.count || stream.past_answer) return;
    if (arrived_) largest_gap_ = std::max(largest_gap_, seconds - stream.last_token);
    stream = {.count = count, .last_token = seconds, .past_answer = answered_.has_value()};
  }

  [[nodiscard]] bool finished() const {
    return std::ranges::all_of(streams_, &Stream::past_answer);
  }
  // Both are in seconds, and are valid once finished() is true.
  [[nodiscard]] double largest_gap() const { return largest_gap_; }
  [[nodiscard]] double prompt_seconds() const {
    return answered_.value_or(0) - arrived_.value_or(0);
  }

 private:
  struct Stream {
    int count = 0;
    double last_token = 0;
    bool past_answer = false;
  };

  std::vector<Stream> streams_;
  std::optional<double> arrived_;
  std::optional<double> answered_;
  double largest_gap_ = 0;
};

}  // namespace spillway
