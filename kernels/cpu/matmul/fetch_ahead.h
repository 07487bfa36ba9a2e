#pragma once

#include <algorithm>
#include <span>

#include "base/thread_pool.h"
#include "kernels/cpu/experts/tiled_product.h"

namespace spillway {

// Starts a task's stream of weights, and goes on fetching them until the earlier tasks that make
// its inputs are `done`.
template <typename Condition>
void FetchWhileWaiting(std::span<const std::byte> weights, Condition done) {
  // As much as a core's own cache can take.
  constexpr size_t kMostBytes = 256 * kKiB;
  constexpr size_t kLineBytes = 64;
  const size_t end = std::min(weights.size(), kMostBytes);
  for (size_t at = 0; at < end && (at < kTilePrefetchBytes || !done()); at += kLineBytes) {
    PrefetchTileLine(&weights[at]);
  }
  if (!done()) ThreadPool::AwaitEarlierTask(done);
}

}  // namespace spillway
