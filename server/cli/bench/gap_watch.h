#pragma once

#include <algorithm>
#include <optional>
#include <vector>

namespace spillway {

// Finds the longest wait between two tokens of one stream while another prompt is read. Every wait
// that overlaps the time from that prompt's arrival to its answer counts whole. Call in order of
// time, and note the arrival only once every stream has had a token.
class GapWatch {
 public:
  explicit GapWatch(int streams) : streams_(streams) {}

  void NoteArrival(double seconds) { arrived_ = arrived_.value_or(seconds); }
  void NoteAnswer(double seconds) { answered_ = answered_.value_or(seconds); }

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
  // Both are in seconds, and hold once finished.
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
