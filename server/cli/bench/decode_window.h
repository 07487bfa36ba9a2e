#pragma once

#include <vector>

#include "kernels/api/status.h"

namespace spillway {

// Measures decoding while all streams run. Early streams decode while later prompts still prefill,
// so the window opens with the first token of the last stream to start, and closes when that
// stream has had `tokens` more. As one stream sets both edges, they cut a step at the same place.
class DecodeWindow {
 public:
  DecodeWindow(int streams, int tokens) : tokens_(tokens), counts_(streams) {}

  // `count` is the stream's total so far. Call it in order of time.
  void Record(int stream, int count, double seconds);
  [[nodiscard]] bool closed() const { return closed_; }

  // Of all streams together. An error unless the window closed and every stream ran through it.
  [[nodiscard]] absl::StatusOr<double> TokensPerSecond() const;

 private:
  int tokens_;
  std::vector<int> counts_;
  std::vector<int> counts_at_opening_;
  int started_ = 0;
  int last_to_start_ = -1;
  bool closed_ = false;
  double opened_at_ = 0;
  double closed_at_ = 0;
};

}  // namespace spillway
