#pragma once

#include <cstddef>

namespace spillway {

// The server cancels the work for a request by making allocations throw on its thread (see
// grammar/work_budget.h). A long loop that may allocate nothing must report its progress here, and
// this function allocates now and then.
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
