#pragma once

// Compiles the solver's kernels for one target, as all_kernels.h does the others. The target first
// includes solver_kernels.h, for the reason that prelude.h gives.

#include "kernels/api/solver/column_math.h"
#include "kernels/cpu/simd/solver_gemm.h"

namespace spillway::SPILLWAY_TARGET {

struct VectorLanes {
  using Floats = SPILLWAY_TARGET::Floats;
  using Words = SPILLWAY_TARGET::Words;
  static constexpr int kCount = kLanes;

  static Floats Load(const float* source) { return SPILLWAY_TARGET::Load(source); }
  template <typename Vector>
  static void Store(Vector values, void* target) {
    SPILLWAY_TARGET::Store(values, target);
  }
  static Floats MulAdd(Floats left, Floats right, Floats sum) {
    return SPILLWAY_TARGET::MulAdd(left, right, sum);
  }
  static Words ToWords(Floats whole) { return As<Words>(__builtin_convertvector(whole, Ints)); }
  static unsigned Bits(Ints holds) { return LaneBits(holds); }
  static int Lowest(unsigned bits) { return std::countr_zero(bits); }
};

template <size_t kKind = 0>
void ApplyToColumns(const ColumnOp& op, int row, Interval columns) {
  if (const auto* held = std::get_if<kKind>(&op)) {
    // No store can change a copy, so its fields stay in registers.
    const auto copy = *held;
    for (int column = columns.begin; column < columns.end; column += kLanes) {
      ColumnMath<VectorLanes>::Apply(copy, row, column);
    }
  } else if constexpr (kKind + 1 < std::variant_size_v<ColumnOp>) {
    ApplyToColumns<kKind + 1>(op, row, columns);
  }
}

inline constexpr SolverKernels kCompiledSolverKernels = {
    .multiply = MultiplyTile, .add_magnitudes = AddMagnitudes, .apply = ApplyToColumns<>};

}  // namespace spillway::SPILLWAY_TARGET
