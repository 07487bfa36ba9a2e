#pragma once

// With few rows a matmul is bound by memory. A core reads several distant runs of memory (streams)
// in turn much faster than one, since its prefetcher runs ahead in each.

#include "kernels/cpu/simd/vector/vector.h"

namespace spillway::SPILLWAY_TARGET {

inline constexpr int kMaxStreams = 4;
inline constexpr int kMaxStreamedRows = 2;

template <int kRows>
inline constexpr int kStreamsFor = kRows <= kMaxStreamedRows ? kMaxStreams : 1;

// Prevents unrolling, for a loop over streams whose body is long.
#define SPILLWAY_NO_UNROLL SPILLWAY_PRAGMA(GCC unroll 1)

// The panels or tiles that a kernel reads together.
struct Streams {
  // A constant where there can be only one, so that its sums stay in registers.
  template <int kRows>
  [[nodiscard]] int CountFor() const {
    return kStreamsFor<kRows> == 1 ? 1 : count;
  }
  int operator[](int stream) const { return first + stream * step; }

  int first;
  int step = 0;
  int count = 1;
};

// Cuts `items` into runs, and calls `each` with the first of every run, then the second, and so on.
template <typename Function>
void ForEachStreams(Interval items, int rows, Function each) {
  const int size = items.end - items.begin;
  const int run = rows <= kMaxStreamedRows ? CeilDiv(size, kMaxStreams) : size;
  for (int i = 0; i < run; ++i) each(Streams{items.begin + i, run, CeilDiv(size - i, run)});
}

}  // namespace spillway::SPILLWAY_TARGET
