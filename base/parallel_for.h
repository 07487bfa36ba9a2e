#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace spillway {

// Calls `body` for each index below `count`, on up to `threads` threads that last for this call.
// It suits loading and writing; ThreadPool is for short loops that repeat.
//
// Indices are started in order. `thread` is below `threads` (0 is the caller), so it can select
// scratch that belongs to one thread. After a failure no further index is started, and the error
// of the lowest index is returned. An exception counts as a failure, and is rethrown in the caller.
absl::Status ParallelFor(size_t count, int threads,
                         absl::FunctionRef<absl::Status(size_t index, int thread)> body);

}  // namespace spillway
