#pragma once

#include <atomic>
#include <cstdint>

// A counter that distinguishes slow work from stuck work. Everything that a step waits for reports
// each piece that it finishes, and the watchdog only checks that the count has moved.

namespace spillway {

inline std::atomic<uint64_t>& ProgressCount() {
  alignas(64) static std::atomic<uint64_t> count = 0;
  return count;
}

inline void NoteProgress() { ProgressCount().fetch_add(1, std::memory_order_relaxed); }

}  // namespace spillway
