#pragma once

// Vector types and what the compiler can do with them on any processor.

#include "kernels/cpu/simd/vector/prelude.h"

namespace spillway::SPILLWAY_TARGET {

inline constexpr int kLanes = SPILLWAY_TARGET_LANES;
inline constexpr int kPanelWidth = 2 * kLanes;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
static_assert(kLanes <= kMaxLanes);

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Shorts = uint16_t __attribute__((vector_size(2 * kLanes)));
using FloatsPair = std::array<Floats, 2>;

template <typename To, typename From>
To As(From bits) {
  return __builtin_bit_cast(To, bits);
}

template <typename Vector = Floats>
Vector Load(const void* source) {
  Vector vector;
  std::memcpy(&vector, source, sizeof(vector));
  return vector;
}

template <typename Vector>
void Store(Vector vector, void* target) {
  std::memcpy(target, &vector, sizeof(vector));
}

// Subtracting zero changes no value, so it compiles to nothing.
inline Floats Splat(float value) { return value - Floats{}; }
inline Floats ToFloat(Ints values) { return __builtin_convertvector(values, Floats); }

// These touch only the `available` floats, if that is less than a vector.
inline Floats LoadUpTo(const float* source, int available, float filler = 0) {
  if (available >= kLanes) [[likely]] {
    return Load(source);
  }
  Floats vector = Splat(filler);
  for (int lane = 0; lane < available; ++lane) vector[lane] = source[lane];
  return vector;
}

inline void StoreUpTo(Floats vector, float* target, int available) {
  if (available >= kLanes) [[likely]] {
    Store(vector, target);
    return;
  }
  for (int lane = 0; lane < available; ++lane) target[lane] = vector[lane];
}

// The vector at `start` of `values` arranged by `order`, which may be null.
inline Floats LoadOrdered(const float* values, const int32_t* order, int start, int count) {
  if (order == nullptr) return LoadUpTo(values + start, count - start);
  std::array<float, kLanes> gathered{};
  for (int i = 0; i < std::min(kLanes, count - start); ++i) gathered[i] = values[order[start + i]];
  return Load(gathered.data());
}

// Both give `right` where either is NaN.
template <typename Vector>
Vector Max(Vector left, Vector right) {
  return left > right ? left : right;
}

template <typename Vector>
Vector Min(Vector left, Vector right) {
  return left < right ? left : right;
}

inline constexpr auto kLaneSequence = std::make_integer_sequence<int, kLanes>();

template <int... kLane>
Ints LaneNumbers(std::integer_sequence<int, kLane...> /*lanes*/) {
  return Ints{kLane...};
}

// Lanes kFirst, kFirst + 2 and so on, of `low` followed by `high`.
template <int kFirst, int... kLane>
Floats EverySecond(Floats low, Floats high, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(low, high, (2 * kLane + kFirst)...);
}

inline Floats Evens(Floats low, Floats high) { return EverySecond<0>(low, high, kLaneSequence); }
inline Floats Odds(Floats low, Floats high) { return EverySecond<1>(low, high, kLaneSequence); }

template <int kDistance, typename Vector, int... kLane>
Vector SwapLanes(Vector vector, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(vector, vector, (kLane ^ kDistance)...);
}

template <int kDistance = kLanes / 2>
float SumOfLanes(Floats vector) {
  if constexpr (kDistance == 0) {
    return vector[0];
  } else {
    return SumOfLanes<kDistance / 2>(vector + SwapLanes<kDistance>(vector, kLaneSequence));
  }
}

template <int kDistance = kLanes / 2, typename Vector>
auto MaxOfLanes(Vector vector) {
  if constexpr (kDistance == 0) {
    return +vector[0];
  } else {
    return MaxOfLanes<kDistance / 2>(Max(vector, SwapLanes<kDistance>(vector, kLaneSequence)));
  }
}

}  // namespace spillway::SPILLWAY_TARGET
