#pragma once

// The passes over a vocabulary from which sampling is built.

#include "kernels/cpu/simd/vector/vector_math.h"

namespace spillway::SPILLWAY_TARGET {

inline LogitScan Scan(std::span<const float> values) {
  const int size = static_cast<int>(values.size());
  Floats highest = Splat(-kInfinity);
  Ints largest_bits{};
  for (int i = 0; i < size; i += kLanes) {
    const Floats vector = LoadUpTo(&values[i], size - i, values[0]);
    highest = Max(vector, highest);
    largest_bits = Max(largest_bits, As<Ints>(Abs(vector)));
  }
  return {MaxOfLanes(highest), MaxOfLanes(largest_bits) < As<int32_t>(kInfinity)};
}

inline int FindAtLeast(std::span<const float> values, int start, float threshold) {
  const int size = static_cast<int>(values.size());
  while (start + kLanes <= size && LaneBits(Load(&values[start]) >= threshold) == 0)
    start += kLanes;
  for (; start < size; ++start) {
    if (values[start] >= threshold) break;
  }
  return start;
}

inline void Exponentiate(std::span<const float> values, float highest, float factor,
                         float* weights) {
  const int size = static_cast<int>(values.size());
  for (int i = 0; i < size; i += kLanes) {
    StoreUpTo(Exp((LoadUpTo(&values[i], size - i) - highest) * factor), weights + i, size - i);
  }
}

inline Tally TallyAtLeast(std::span<const float> values, float threshold) {
  // Runs are added in double precision, or the long tail would vanish beside one likely token.
  constexpr int kRun = 64 * kLanes;
  const int size = static_cast<int>(values.size());
  double sum = 0;
  Ints counts{};
  for (int start = 0; start < size; start += kRun) {
    Floats sums{};
    for (int i = start; i < std::min(size, start + kRun); i += kLanes) {
      const Floats vector = LoadUpTo(&values[i], size - i);
      const Ints kept = vector >= threshold;
      sums += As<Floats>(As<Ints>(vector) & kept);
      counts -= kept;
    }
    sum += SumOfLanes(sums);
  }
  return {static_cast<int>(SumOfLanes(ToFloat(counts))), sum};
}

}  // namespace spillway::SPILLWAY_TARGET
