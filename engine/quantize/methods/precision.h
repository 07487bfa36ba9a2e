#pragma once

#include <cstdint>

#include "kernels/api/dtype.h"

namespace spillway {

enum class Method : uint8_t { kRtn, kHqq, kGptq, kAwq };

inline constexpr int kOneGroup = -1;

struct Precision {
  int bits = 4;          // 2, 3, 4 or 8
  int group_size = 128;  // or kOneGroup

  bool operator==(const Precision&) const = default;
};

// The scales and zeros that an output layout can store. Codes are chosen for the stored values.
struct GridRules {
  DType scale_type = DType::kF16;  // also that of HQQ's zeros; other methods have whole ones
  bool symmetric = false;          // every zero is 2^(bits - 1)
  int min_zero = 0;                // GPTQ v1 has no safe way to store 0
};

}  // namespace spillway
