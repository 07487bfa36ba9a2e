#pragma once

// Turns a row's inputs into the RoundedRuns that block formats are multiplied by.

#include "kernels/cpu/simd/vector/vector_math.h"

namespace spillway::SPILLWAY_TARGET {

using RunFloats = std::array<float, kRunInputs>;

// An outlier has this many times the mean magnitude of the rest. That keeps the error of rounding
// under 2.5% of the mean. A lower ratio would slow down `down`, whose inputs have long tails.
inline constexpr float kOutlierRatio = 10;

// Moves up to `limit` outliers from `inputs` to the list, and returns the largest magnitude left.
inline float TakeRunOutliers(RunFloats& inputs, int count, int limit, RunOutliers& outliers) {
  for (outliers.count = 0;; ++outliers.count) {
    // Compared as integers, so that NaN is the largest and reaches the result through the scale.
    Ints largest_bits{};
    Floats total{};
    for (int i = 0; i < kRunInputs; i += kLanes) {
      const Floats sizes = Abs(Load(&inputs[i]));
      largest_bits = Max(largest_bits, As<Ints>(sizes));
      total += sizes;
    }
    const auto largest = As<float>(MaxOfLanes(largest_bits));
    const float mean = (SumOfLanes(total) - largest) / static_cast<float>(count);
    const bool stands_out = largest > kOutlierRatio * mean && largest > 0;
    if (outliers.count == limit || !stands_out) return largest;
    int input = 0;
    while (LaneBits(Abs(Load(&inputs[input])) == largest) == 0) input += kLanes;
    input += std::countr_zero(LaneBits(Abs(Load(&inputs[input])) == largest));
    outliers.inputs[outliers.count] = static_cast<uint8_t>(input);
    outliers.values[outliers.count] = std::exchange(inputs[input], 0.0F);
  }
}

// Copies 16 inputs into the order of RoundedRun::values.
template <typename Value>
[[gnu::always_inline]] inline void OrderByDot(const Value* source, bool is_grid, Value* target) {
  if constexpr (sizeof(Value) == 1) {
    using Step = int8_t __attribute__((vector_size(16)));
    const auto step = Load<Step>(source);
    Store(__builtin_shufflevector(step, step, 0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15),
          target);
  } else if constexpr (sizeof(Value) == 2) {
    using Half = int16_t __attribute__((vector_size(16)));
    const auto low = Load<Half>(source);
    const auto high = Load<Half>(source + 8);
    if (is_grid) {
      Store(__builtin_shufflevector(low, low, 0, 2, 1, 3, 4, 6, 5, 7), target);
      Store(__builtin_shufflevector(high, high, 0, 2, 1, 3, 4, 6, 5, 7), target + 8);
    } else {
      Store(__builtin_shufflevector(low, high, 0, 1, 8, 9, 2, 3, 10, 11), target);
      Store(__builtin_shufflevector(low, high, 4, 5, 12, 13, 6, 7, 14, 15), target + 8);
    }
  } else {
    for (int pair = 0; pair < 8; ++pair) {
      std::memcpy(target + 2 * pair, source + pair / 2 * 2 + pair % 2 * 8, 2 * sizeof(Value));
    }
  }
}

// Lane 0 of the result is the sum of the even lanes, and lane 1 that of the odd ones.
template <int kDistance = kLanes / 2>
Ints SumAlternateLanes(Ints vector) {
  if constexpr (kDistance == 1) {
    return vector;
  } else {
    return SumAlternateLanes<kDistance / 2>(vector + SwapLanes<kDistance>(vector, kLaneSequence));
  }
}

template <int kInputBits>
void RoundRunTo(const BlockPlan& plan, RunFloats& inputs, int count, RoundedRun<kInputBits>& run) {
  using Value = typename RoundedRun<kInputBits>::Value;
  constexpr float kMaxValue = std::numeric_limits<Value>::max();
  const float largest =
      TakeRunOutliers(inputs, count, kInputBits == 8 ? kMaxRunOutliers : 0, run.outliers);
  const Floats factor = Splat(largest > 1e-30F ? kMaxValue / largest : 0);
  run.scale = largest * (1 / kMaxValue);

  std::array<Value, kRunInputs> rounded;
  for (int i = 0, span = 0; i < kRunInputs; ++span) {
    Words sum{};
    for (const int end = i + plan.span; i < end; i += kLanes) {
      const Words values =
          As<Words>(MulAdd(Load(&inputs[i]), factor, Splat(kRounder))) - As<uint32_t>(kRounder);
      StoreIntegers(As<Ints>(values), &rounded[i]);
      // Keeps the sums from overflowing where NaN has made the values meaningless.
      sum += As<Words>(As<Ints>(values << 16) >> 16);
    }
    const Ints sums = SumAlternateLanes(As<Ints>(sum));
    const auto even = static_cast<uint32_t>(-plan.centre * sums[0]);
    const auto odd = static_cast<uint32_t>(-plan.centre * sums[1]);
    run.starts[span] =
        kInputBits == 8 && kByteSumsArePairs ? (even & 0xFFFF) | odd << 16 : even + odd;
    run.sums[span] = static_cast<float>(sums[0] + sums[1]);
  }
  for (int i = 0; i < kRunInputs; i += 16) {
    OrderByDot(&rounded[i], plan.encoding.is_grid(), &run.values[i]);
  }
}

// `inputs` has `count` values and then zeros. It is spoilt.
inline void RoundRun(const BlockPlan& plan, RunFloats& inputs, int count, void* target) {
  if (plan.input_bits == 8) {
    return RoundRunTo(plan, inputs, count, *static_cast<RoundedRun<8>*>(target));
  }
  if (plan.input_bits == 16) {
    return RoundRunTo(plan, inputs, count, *static_cast<RoundedRun<16>*>(target));
  }
  auto& run = *static_cast<RoundedRun<32>*>(target);
  run.scale = 1;
  for (int i = 0; i < kRunInputs; i += 16) OrderByDot(&inputs[i], false, &run.values[i]);
}

}  // namespace spillway::SPILLWAY_TARGET
