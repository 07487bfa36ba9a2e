#pragma once

#include <atomic>
#include <cstdint>

// Tells slow work from stuck work. Whatever a step waits for reports each piece that it finishes,
// and a watchdog only asks whether the count has moved.

namespace spillway {

inline std::atomic<uint64_t>& ProgressCount() {
  alignas(64) static std::atomic<uint64_t> count = 0;
  return count;
}

inline void NoteProgress() { ProgressCount().fetch_add(1, std::memory_order_relaxed); }

}  // namespace spillway
