#pragma once

#include <algorithm>
#include <limits>
#include <vector>

namespace spillway {

// Where a sequence's chunks must end, so that its recurrent state can be copied there. Each such
// mark costs a state's memory and often a step, so they are few and not close together.
class SnapshotMarks {
 public:
  static constexpr int kNone = std::numeric_limits<int>::max();

  // For a sequence that starts at `position`, from a snapshot unless that is 0.
  void Begin(int position, int page_tokens) {
    marks_.clear();
    last_snapshot_ = position;
    page_tokens_ = page_tokens;
  }

  // Asks for a snapshot at `position` or a little before it, but after the first `fed` tokens.
  // True if one is now to come there.
  bool Want(int position, int fed) {
    position -= position % page_tokens_;
    const auto after = std::ranges::upper_bound(marks_, position);
    if (after != marks_.begin() && position - after[-1] < least_gap()) return true;
    if (position <= fed || !WorthKeeping(position) || marks_.size() == kMostMarks) return false;
    marks_.insert(after, position);
    return true;
  }

  [[nodiscard]] int next() const { return marks_.empty() ? kNone : marks_.front(); }
  void PassNext() {
    last_snapshot_ = marks_.front();
    marks_.erase(marks_.begin());
  }

  [[nodiscard]] bool WorthKeeping(int position) const {
    return position - last_snapshot_ >= least_gap();
  }

 private:
  static constexpr size_t kMostMarks = 6;

  [[nodiscard]] int least_gap() const { return 2 * page_tokens_; }

  std::vector<int> marks_;  // those still to come, in order
  int last_snapshot_ = 0;
  int page_tokens_ = 0;
};

}  // namespace spillway
