#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace spillway::cuda {

inline constexpr int kCounterCount = 1 << 18;

enum class Cores : uint8_t {
  kPortable,  // float32 arithmetic alone
  kSm75,      // float16 tensor cores
  kSm80,      // also bfloat16, and asynchronous copies
};

// What a kernel launch needs to know about the card and its queue.
struct LaunchContext {
  cudaStream_t stream = nullptr;
  int multiprocessors = 0;
  int shared_bytes_limit = 0;  // for one block
  int multiprocessor_shared_bytes = 0;
  Cores cores = Cores::kPortable;
  // Programmatic dependent launch: a kernel may start, and fetch its weights, while the one before
  // it is still running.
  bool overlap_launches = false;
  // Hopper's own instructions: wgmma, TMA copies and clusters.
  bool hopper = false;
  // kCounterCount zeros. Blocks that share a result count their arrivals here, and the last one
  // restores the zero.
  uint32_t* counters = nullptr;
  float* attention_splits = nullptr;  // PrefillSplitBytes, for partial results
  const uint32_t* grids = nullptr;    // a copy of GridEntries()
};

}  // namespace spillway::cuda
