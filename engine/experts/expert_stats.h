#pragma once

#include <cstddef>
#include <cstdint>

namespace spillway {

// All zero unless experts are offloaded. A step that needs a record counts it once, however many
// of its tokens chose it.
struct ExpertStats {
  uint64_t hits = 0;
  uint64_t fetched_misses = 0;  // copied into a slot, and computed on the device
  uint64_t host_misses = 0;     // computed by the CPU, in host memory
  uint64_t evictions = 0;
  uint64_t fetched_bytes = 0;  // from host memory to slots, prefetches included
  uint64_t disk_bytes = 0;
  uint64_t predictions = 0;          // choices made by running a router one layer early
  uint64_t correct_predictions = 0;  // those that the real routing confirmed
  uint64_t prefetches = 0;
  double stalled_seconds = 0;  // from knowing a layer's misses to having computed them
  size_t host_bytes = 0;       // experts in host memory
  size_t pinned_bytes = 0;
};

}  // namespace spillway
