#pragma once

// Elementwise ops. Every device calls Apply for each row and column of the extent.

#include <cstdint>
#include <variant>

#include "kernels/api/solver/levels.h"

namespace spillway {

// Reads one element as a float. It cannot call HalfToFloat, which is host code.
SPILLWAY_HOST_DEVICE inline float ValueAt(const Rows& rows, int row, int column) {
  const size_t index = static_cast<size_t>(row) * rows.stride + column;
  if (rows.dtype == DType::kF32) return static_cast<const float*>(rows.data)[index];
  const uint32_t bits = static_cast<const uint16_t*>(rows.data)[index];
  if (rows.dtype == DType::kBF16) return BitCast<float>(bits << 16);
  const uint32_t magnitude = bits & 0x7FFFU;
  const uint32_t widened =
      magnitude < 0x400 ? BitCast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F)
                        : (magnitude << 13) + (magnitude >= 0x7C00 ? 224U << 23 : 112U << 23);
  return BitCast<float>(widened | (bits & 0x8000U) << 16);
}

struct ClearOp {
  Extent extent;
  Plane target;

  SPILLWAY_HOST_DEVICE void Apply(int row, int column) const { *target.at(row, column) = 0; }
};

// target[p][n] = source[n][order[p]] * factors[p], and zero from column `outputs` on
struct TransposeOp {
  Extent extent;
  int outputs = 0;
  Rows source;
  const int32_t* order = nullptr;  // optional
  const float* factors = nullptr;  // optional
  Plane target;

  SPILLWAY_HOST_DEVICE void Apply(int row, int column) const {
    const int input = order == nullptr ? row : order[row];
    const float value = column < outputs ? ValueAt(source, column, input) : 0;
    *target.at(row, column) = factors == nullptr ? value : value * factors[row];
  }
};

// target[p][q] = source[order[p]][order[q]] * factors[p] * factors[q], plus ridge[p] where p is q
struct ArrangeOp {
  Extent extent;
  Plane source;
  const int32_t* order = nullptr;  // optional; without it, the target may be the source
  const float* factors = nullptr;
  const float* ridge = nullptr;  // optional
  Plane target;

  SPILLWAY_HOST_DEVICE void Apply(int row, int column) const {
    const float value =
        order == nullptr ? *source.at(row, column) : *source.at(order[row], order[column]);
    const float added = ridge != nullptr && row == column ? ridge[row] : 0;
    *target.at(row, column) = value * factors[row] * factors[column] + added;
  }
};

// Makes the upper triangle the transpose of the lower one, and copies the diagonal out.
struct MirrorOp {
  Extent extent;
  Plane matrix;
  bool unit_diagonal = false;  // each row is divided by its diagonal entry on the way
  float* diagonal = nullptr;

  SPILLWAY_HOST_DEVICE void Apply(int row, int column) const {
    if (row == column) diagonal[row] = *matrix.at(row, row);
    if (row >= column) return;
    const float value = *matrix.at(column, row);
    *matrix.at(row, column) = unit_diagonal ? value / *matrix.at(column, column) : value;
  }
};

// The levels of one candidate in a search, and the errors that they make: each [groups][outputs].
struct Candidate {
  Plane scales;
  Plane zeros;
  Plane errors;
};

// Copies `tried` into `best` wherever its error is smaller.
struct KeepBetterOp {
  Extent extent;
  Candidate tried;
  Candidate best;

  SPILLWAY_HOST_DEVICE void Apply(int row, int column) const {
    if (*tried.errors.at(row, column) < *best.errors.at(row, column)) {
      *best.scales.at(row, column) = *tried.scales.at(row, column);
      *best.zeros.at(row, column) = *tried.zeros.at(row, column);
      *best.errors.at(row, column) = *tried.errors.at(row, column);
    }
  }
};

using ElementOp = std::variant<ClearOp, TransposeOp, ArrangeOp, MirrorOp, KeepBetterOp>;

}  // namespace spillway
