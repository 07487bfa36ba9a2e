#pragma once

#include <cstddef>

namespace spillway {

// The server stops a request's work by making allocations throw on that request's thread. So a long
// loop that may allocate nothing reports its progress here, and this allocates now and then.
inline void AllowInterruption(size_t bytes = 1) {
  constexpr size_t kBytesBetweenAllocations = size_t{1} << 14;
  constinit thread_local size_t progress = 0;
  progress += bytes;
  if (progress < kBytesBetweenAllocations) return;
  progress = 0;
  char* volatile kept_from_the_optimizer = new char;
  delete kept_from_the_optimizer;
}

}  // namespace spillway
