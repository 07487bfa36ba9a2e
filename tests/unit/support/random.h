#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "kernels/api/matrix.h"

namespace spillway {

// A seeded source of test data, several times quicker than the standard distributions.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t Bits() {  // SplitMix64
    uint64_t z = state_ += 0x9E3779B97F4A7C15;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
  }
  int Below(int limit) { return static_cast<int>((Bits() >> 32) * limit >> 32); }
  float Between(float low, float high) {
    return low + (high - low) * static_cast<float>(Bits() >> 40) * 0x1p-24F;
  }

  // Bell-shaped, and within 3.5 deviations of 0.
  std::vector<float> Normals(size_t count, float deviation = 1) {
    std::vector<float> values(count);
    for (float& value : values) {
      const uint64_t z = Bits();
      const uint64_t sum = (z & 0xFFFF) + (z >> 16 & 0xFFFF) + (z >> 32 & 0xFFFF) + (z >> 48);
      value = (static_cast<float>(sum) * 0x1p-16F - 2) * 1.732F * deviation;
    }
    return values;
  }

  std::vector<int32_t> Permutation(int count) {
    std::vector<int32_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    for (int i = count - 1; i > 0; --i) std::swap(order[i], order[Below(i + 1)]);
    return order;
  }

 private:
  uint64_t state_;
};

inline DenseMatrix MakeDense(int outputs, int inputs, DType dtype,
                             const std::vector<float>& values) {
  const auto storage = AllocateShared<std::byte>(values.size() * SizeOf(dtype));
  FromFloats(values.data(), values.size(), dtype, storage.get());
  return {outputs, inputs, dtype, storage};
}

}  // namespace spillway
