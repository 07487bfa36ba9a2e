#pragma once

#include <algorithm>
#include <limits>
#include <vector>

namespace spillway {

// The positions at which a sequence's chunks must end, so that its recurrent state can be copied
// there. Each costs a state's memory and often a step, so they are few and not close together.
class SnapshotPlan {
 public:
  static constexpr int kNone = std::numeric_limits<int>::max();

  // The sequence starts at `position`, from a snapshot unless that is 0.
  void Begin(int position, int page_tokens) {
    positions_.clear();
    last_snapshot_ = position;
    page_tokens_ = page_tokens;
  }

  // Asks for a snapshot at `position` or a little before it, but after the first `computed` tokens.
  // Returns true if one will be taken there.
  bool Request(int position, int computed) {
    position -= position % page_tokens_;
    const auto after = std::ranges::upper_bound(positions_, position);
    if (after != positions_.begin() && position - after[-1] < min_gap()) return true;
    if (position <= computed || !WorthKeeping(position) || positions_.size() == kMaxSnapshots)
      return false;
    positions_.insert(after, position);
    return true;
  }

  [[nodiscard]] int next() const { return positions_.empty() ? kNone : positions_.front(); }
  void MarkTaken() {
    last_snapshot_ = positions_.front();
    positions_.erase(positions_.begin());
  }

  [[nodiscard]] bool WorthKeeping(int position) const {
    return position - last_snapshot_ >= min_gap();
  }

 private:
  static constexpr size_t kMaxSnapshots = 6;

  [[nodiscard]] int min_gap() const { return 2 * page_tokens_; }

  std::vector<int> positions_;  // those still to come, in order
  int last_snapshot_ = 0;
  int page_tokens_ = 0;
};

}  // namespace spillway
