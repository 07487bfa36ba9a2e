#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "base/thread_pool.h"
#include "kernels/cpu/experts/tiled_matmul.h"
#include "kernels/cpu/kernel_set.h"

namespace spillway {

// Cuts items into tasks, in rounds of one for each thread. As in guided scheduling, a round takes
// half of what is left, so the first tasks are long, and the threads finish together even if some
// are slower.
class ShrinkingTasks {
 public:
  // Only the last task has fewer items than `min_size`, which is positive.
  ShrinkingTasks(int items, int min_size, int threads) : items_(items), threads_(threads) {
    for (int first = 0, round = 0; first < items; ++round) {
      const int size = std::max(min_size, CeilDiv(items - first, 2 * threads));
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

// Prefetches the start of a task's weights, and goes on prefetching until the earlier tasks that
// make its inputs are `done`.
template <typename Condition>
void PrefetchWhileWaiting(std::span<const std::byte> weights, Condition done) {
  // This is about what a core's L2 cache holds.
  constexpr size_t kMaxBytes = 256 * kKiB;
  constexpr size_t kLineBytes = 64;
  const size_t end = std::min(weights.size(), kMaxBytes);
  for (size_t at = 0; at < end && (at < kTilePrefetchBytes || !done()); at += kLineBytes) {
    PrefetchTileLine(&weights[at]);
  }
  if (!done()) ThreadPool::AwaitEarlierTask(done);
}

}  // namespace spillway
