#pragma once

#include "kernels/cpu/simd/vector/primitives.h"

namespace spillway::SPILLWAY_TARGET {

// Adding this to a small float rounds it to an integer, which its low bits then hold.
inline constexpr float kRounder = 0x1.8p23F;

inline Floats Abs(Floats x) { return As<Floats>(As<Words>(x) & 0x7FFFFFFFU); }

// The highest power's coefficient comes first.
template <typename... Rest>
Floats Polynomial(Floats x, float first, Rest... rest) {
  Floats sum = Splat(first);
  ((sum = MulAdd(sum, x, Splat(rest))), ...);
  return sum;
}

// Good to 2e-7, and exactly 1 at 0. It saturates above 87, and is 0 for NaN and below -70, so that
// no product with it is a slow subnormal.
inline Floats Exp(Floats x) {
  const Floats bounded = Min(Max(x, Splat(-70)), Splat(87));
  const Floats rounded = MulAdd(bounded, Splat(std::numbers::log2e_v<float>), Splat(kRounder));
  const Floats twos = rounded - kRounder;
  // ln 2 in two parts, of which the first multiplies exactly.
  constexpr float kLn2High = 0x1.62ep-1F;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  const Floats rest = MulAdd(twos, Splat(-kLn2Low), MulAdd(twos, Splat(-kLn2High), bounded));
  const Floats series =
      Polynomial(rest, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F);
  return x > -70 ? As<Floats>(As<Words>(series) + (As<Words>(rounded) << 23)) : Floats{};
}

// {sine, cosine}. Whole quarter turns are removed in double precision, so large angles stay exact.
inline FloatsPair SineAndCosine(Floats angle) {
  using Doubles = double __attribute__((vector_size(8 * kLanes)));
  constexpr double kQuarterTurn = std::numbers::pi / 2;
  const Doubles wide = __builtin_convertvector(angle, Doubles);
  const Doubles turns = (wide * (1 / kQuarterTurn) + 0x1.8p52) - 0x1.8p52;
  const Floats x = __builtin_convertvector(wide - turns * kQuarterTurn, Floats);
  const auto quarters = As<Words>(__builtin_convertvector(turns, Ints));
  const Floats square = x * x;
  const Floats sine =
      x * Polynomial(square, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1.0F);
  const Floats cosine = Polynomial(square, 1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1.0F);
  const Ints odd = (quarters & 1U) != 0;
  return {As<Floats>(As<Words>(odd ? cosine : sine) ^ (quarters & 2U) << 30),
          As<Floats>(As<Words>(odd ? sine : cosine) ^ ((quarters + 1) & 2U) << 30)};
}

// The standard normal distribution function, by formula 7.1.26 of Abramowitz and Stegun.
inline Floats NormalCdf(Floats x) {
  const Floats z = Abs(x) * (1 / std::numbers::sqrt2_v<float>);
  const Floats t = 1 / MulAdd(z, Splat(0.3275911F), Splat(1));
  const Floats tail =
      0.5F * t * Exp(-z * z) *
      Polynomial(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F);
  return x < 0 ? tail : 1 - tail;
}

inline Floats Activate(Activation activation, Floats x) {
  switch (activation) {
    case Activation::kSilu:
      return x / (1 + Exp(-x));
    case Activation::kGeluTanh:
      // (1 + tanh(u)) / 2 is the logistic function of 2u.
      return x / (1 + Exp(-1.5957691216F * x * Polynomial(x * x, 0.044715F, 1.0F)));
    case Activation::kGelu:
      return x * NormalCdf(x);
    case Activation::kRelu:
      return Max(Floats{}, x);
    case Activation::kNone:
      break;
  }
  return x;
}

inline void StoreOutput(Floats values, const Rows& output, int row, int column, int available) {
  const size_t index = static_cast<size_t>(row) * output.stride + column;
  if (output.dtype == DType::kF32) [[likely]] {
    StoreUpTo(values, static_cast<float*>(output.data) + index, available);
  } else if (available > 0) {
    FromFloats(As<std::array<float, kLanes>>(values).data(), std::min(available, kLanes),
               output.dtype, static_cast<uint16_t*>(output.data) + index);
  }
}

// With `places`, channel c goes to column places[c].
inline void StorePlaced(Floats values, const Rows& output, const int32_t* places, int row,
                        int channel, int available) {
  if (places == nullptr) {
    StoreOutput(values, output, row, channel, available);
    return;
  }
  for (int lane = 0; lane < std::min(available, kLanes); ++lane) {
    StoreOutput(Splat(values[lane]), output, row, places[channel + lane], 1);
  }
}

}  // namespace spillway::SPILLWAY_TARGET
