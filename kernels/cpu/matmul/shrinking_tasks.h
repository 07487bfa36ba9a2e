#pragma once

#include <algorithm>
#include <array>

#include "kernels/cpu/kernel_set.h"

namespace spillway {

// Cuts items into tasks, in rounds of one for each thread. A round takes half of what is left: long
// streams come first, and the threads finish together even if some are slower.
class ShrinkingTasks {
 public:
  // Only the last task has fewer items than `least`, which is positive.
  ShrinkingTasks(int items, int least, int threads) : items_(items), threads_(threads) {
    for (int first = 0, round = 0; first < items; ++round) {
      const int size = std::max(least, CeilDiv(items - first, 2 * threads));
      const int tasks = std::min(threads, CeilDiv(items - first, size));
      firsts_[round] = {first, first + size};
      first += tasks * size;
      count_ += tasks;
    }
  }

  [[nodiscard]] int count() const { return count_; }

  Interval operator[](int task) const {
    const Interval first = firsts_[task / threads_];
    const int shift = task % threads_ * (first.end - first.begin);
    return {first.begin + shift, std::min(items_, first.end + shift)};
  }

 private:
  int items_;
  int threads_;
  int count_ = 0;
  std::array<Interval, 32> firsts_;  // each round's first task
};

}  // namespace spillway
