#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <span>

#include "kernels/api/ops.h"

namespace spillway::reference {

inline std::byte* ElementOf(const Rows& rows, size_t row, size_t column) {
  return static_cast<std::byte*>(rows.data) + (row * rows.stride + column) * SizeOf(rows.dtype);
}

inline double LoadElement(const Rows& rows, size_t row, size_t column) {
  float value = 0;
  ToFloats(rows.dtype, ElementOf(rows, row, column), 1, &value);
  return value;
}

inline void StoreElement(const Rows& rows, size_t row, size_t column, double value) {
  const auto narrowed = static_cast<float>(value);
  FromFloats(&narrowed, 1, rows.dtype, ElementOf(rows, row, column));
}

inline double Dot(std::span<const float> left, const float* right) {
  double sum = 0;
  for (size_t i = 0; i < left.size(); ++i) sum += static_cast<double>(left[i]) * right[i];
  return sum;
}

inline double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

inline double Activate(Activation activation, double x) {
  switch (activation) {
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
    case Activation::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::kGelu:
      return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case Activation::kRelu:
      return std::max(x, 0.0);
    case Activation::kNone:
      break;
  }
  return x;
}

}  // namespace spillway::reference
