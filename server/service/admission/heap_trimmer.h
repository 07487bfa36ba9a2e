#pragma once

#include <malloc.h>

#include <cstddef>

#include "base/sizes.h"

namespace spillway {

// Makes glibc return the memory of ended requests to the system. Only the service's watcher thread
// calls Poll.
class HeapTrimmer {
 public:
  // By default glibc raises these thresholds whenever a large block is freed, and then keeps such
  // blocks for each thread.
  static void FixThresholds() {
    mallopt(M_MMAP_THRESHOLD, kMiB);
    mallopt(M_TRIM_THRESHOLD, 2 * kMiB);
  }

  // Small blocks are returned only by a trim. `released` is the total that requests have reported,
  // and a block may be freed a little after its report, so two polls in a row trim.
  void Poll(size_t released) {
    if (released - released_at_trim_ >= 16 * kMiB) {
      released_at_trim_ = released;
      trims_due_ = 2;
    }
    if (trims_due_ == 0) return;
    --trims_due_;
    malloc_trim(0);
  }

 private:
  size_t released_at_trim_ = 0;
  int trims_due_ = 0;
};

}  // namespace spillway
