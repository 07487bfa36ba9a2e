#pragma once

// Kernels for one run of one panel in a block format.

#include "kernels/cpu/simd/blocks/code_readers.h"
#include "kernels/cpu/simd/blocks/run_scales.h"
#include "kernels/cpu/simd/matmul/streams.h"

namespace spillway::SPILLWAY_TARGET {

inline constexpr int kBlockDots = 8;
inline constexpr int kCacheLineBytes = 64;

struct PanelRun : RunScales {
  WordsPair table;
  const std::byte* codes;
  int blocks;

  int centre;
  // The kernels fetch later weights, this many bytes for each block, to keep the bus evenly busy.
  const std::byte* prefetch;
  int prefetch_step;
};

// CodeDots for float16 weights and float inputs. An output has two adjacent lanes.
struct HalfDots {
  void Add(Words halves, Floats inputs) {
    constexpr auto kHalfLanes = std::make_integer_sequence<int, kLanes / 2>();
    low = MulAdd(WidenFrom<0>(halves, kHalfLanes), inputs, low);
    high = MulAdd(WidenFrom<kLanes / 2>(halves, kHalfLanes), inputs, high);
  }

  template <int kFirst, int... kLane>
  static Floats WidenFrom(Words halves, std::integer_sequence<int, kLane...> /*lanes*/) {
    const auto part = __builtin_shufflevector(halves, halves, (kFirst + kLane)...);
    return LoadHalves(&part);
  }

  Floats low;
  Floats high;
};

template <typename Codes, typename Scales, int kInputBits, int kSpan>
struct RunKernel {
  static constexpr bool kScalesHighHalf = kInputBits == 16 && Codes::kHasNibblePairs;
  using Inputs = RoundedRun<kInputBits>;
  using Dots = std::conditional_t<kInputBits == 32, HalfDots, CodeDots<kInputBits>>;
  template <int kRows>
  using RowDots = std::array<std::array<Dots, 2>, kRows>;

  [[gnu::always_inline]] static auto Broadcast(const void* values) {
    using Doubles = uint64_t __attribute__((vector_size(4 * kLanes)));
    if constexpr (kInputBits == 32) {
      return As<Floats>(Load<uint64_t>(values) - Doubles{});
    } else {
      return Load<uint32_t>(values) - Words{};
    }
  }

  template <int kRows>
  [[gnu::always_inline]] static void AddToRows(Words low, Words high, const Inputs* inputs,
                                               size_t index, RowDots<kRows>& dots) {
    SPILLWAY_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const auto adjacent = Broadcast(&inputs[row].values[index]);
      dots[row][0].Add(low, adjacent);
      dots[row][1].Add(high, adjacent);
    }
  }

  template <int kRows>
  [[gnu::always_inline]] static void AddOffsets(Floats offsets, int half, const Inputs* inputs,
                                                size_t span, FloatsPair* sums) {
    SPILLWAY_UNROLL
    for (int row = 0; row < kRows; ++row) {
      sums[row][half] = MulAdd(offsets, Splat(inputs[row].sums[span]), sums[row][half]);
    }
  }

  // Adds the span that starts at `first_dot` of a block, and at input `first` of the run.
  template <int kRows>
  [[gnu::always_inline]] static void AddSpan(const std::byte* block, const WordsPair& table,
                                             int first_dot, Scales& scales, const Inputs* inputs,
                                             size_t first, FloatsPair* sums) {
    RowDots<kRows> dots{};
    if constexpr (kInputBits != 32 && Scales::kHasCentre) {
      SPILLWAY_UNROLL
      for (int i = 0; i < 2 * kRows; ++i) {
        const Words start = Broadcast(&inputs[i / 2].starts[first / kSpan]);
        dots[i / 2][i % 2].sums =
            As<decltype(Dots::sums)>(kScalesHighHalf && i % 2 == 1 ? start << 4 : start);
      }
    }
    SPILLWAY_UNROLL
    for (int i = 0; i < kSpan / 4; ++i) {
      const int dot = first_dot + i;
      if constexpr (kInputBits == 8) {
        AddToRows<kRows>(Codes::Bytes(block, table, dot, 0), Codes::Bytes(block, table, dot, 1),
                         inputs, first + 4 * i, dots);
      } else {
        const WordsPair low = Codes::Pairs(block, table, dot, 0);
        const WordsPair high = Codes::Pairs(block, table, dot, 1);
        AddToRows<kRows>(low[0], high[0], inputs, first + 4 * i, dots);
        AddToRows<kRows>(low[1], high[1], inputs, first + 4 * i + 2, dots);
      }
    }
    if constexpr (Scales::kScalesIntegers) {
      SPILLWAY_UNROLL
      for (int i = 0; i < 2 * kRows; ++i) {
        Floats& bits = sums[i / 2][i % 2];
        bits = As<Floats>(As<Ints>(bits) +
                          dots[i / 2][i % 2].TotalTimes(scales.factors[first / kSpan][i % 2]));
      }
      return;
    }
    SPILLWAY_UNROLL
    for (int half = 0; half < 2; ++half) {
      const SpanScales span = scales.Next(first, half);
      if (Scales::kGivesOffsets) AddOffsets<kRows>(span.offset, half, inputs, first / kSpan, sums);
      const Floats scale = kScalesHighHalf && half == 1 ? span.scale * (1.0F / 16) : span.scale;
      SPILLWAY_UNROLL
      for (int row = 0; row < kRows; ++row) {
        sums[row][half] = MulAdd(TotalOf(dots[row][half]), scale, sums[row][half]);
      }
    }
  }

  [[gnu::always_inline]] static Floats TotalOf(const Dots& dots) {
    if constexpr (kInputBits == 32) {
      return Evens(dots.low, dots.high) + Odds(dots.low, dots.high);
    } else {
      return ToFloat(dots.Total());
    }
  }

  [[gnu::always_inline]] static void PrefetchBlock(const std::byte* lines, int bytes) {
    if constexpr (Codes::kCodeBits == 8) {
      SPILLWAY_NO_UNROLL
      for (int at = 0; at < bytes; at += kCacheLineBytes) __builtin_prefetch(lines + at);
    } else {
      // Scales add at most a bit to each weight.
      constexpr int kBytes = 2 * (Codes::kCodeBits + 1) * sizeof(Words);
      SPILLWAY_UNROLL
      for (int at = 0; at < kBytes; at += kCacheLineBytes) __builtin_prefetch(lines + at);
    }
  }

  // Adds the run's products with kRows rows to `results`.
  template <int kRows>
  [[gnu::noinline]] static void Add(PanelRun& run, const void* rounded, FloatsPair* results) {
    const auto* inputs = static_cast<const Inputs*>(rounded);
    // In units of each row's scale. With kScalesIntegers they hold integers until the loop ends.
    std::array<FloatsPair, kRows> sums;
    SPILLWAY_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) sums[i / 2][i % 2] = Floats{};
    Scales scales(run);

    const WordsPair table = run.table;
    const std::byte* block = run.codes;
    const std::byte* prefetch = run.prefetch;
    const size_t end = run.blocks * kBlockInputs;
    SPILLWAY_NO_UNROLL
    for (size_t first = 0; first < end; first += kBlockInputs, block += Codes::kBlockBytes) {
      PrefetchBlock(prefetch, run.prefetch_step);
      prefetch += run.prefetch_step;
      SPILLWAY_UNROLL
      for (int input = 0; input < kBlockInputs; input += kSpan) {
        AddSpan<kRows>(block, table, input / 4, scales, inputs, first + input, sums.data());
      }
    }

    run.prefetch = prefetch;
    if constexpr (Scales::kScalesIntegers) {
      SPILLWAY_UNROLL
      for (int i = 0; i < 2 * kRows; ++i) {
        sums[i / 2][i % 2] = ToFloat(As<Ints>(sums[i / 2][i % 2])) * run.supers[i % 2];
      }
    }
    if constexpr (!Scales::kGivesOffsets && kInputBits != 32) {
      const int spans = run.has_offsets ? run.blocks * (kBlockInputs / kSpan) : 0;
      SPILLWAY_NO_UNROLL
      for (int span = 0; span < spans; ++span) {
        const FloatsPair& offsets = run.offsets[span * kSpan >> run.group_shift];
        AddOffsets<kRows>(offsets[0], 0, inputs, span, sums.data());
        AddOffsets<kRows>(offsets[1], 1, inputs, span, sums.data());
      }
    }
    SPILLWAY_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
      Floats& result = results[i / 2][i % 2];
      result = MulAdd(sums[i / 2][i % 2], Splat(inputs[i / 2].scale), result);
    }
  }
};

template <typename Codes, typename Scales>
[[gnu::noinline]] void AddRunOutliers(const PanelRun& run, const void* rounded, int rows,
                                      FloatsPair* results) {
  const auto* inputs = static_cast<const RoundedRun<8>*>(rounded);
  // One list for all rows, since a loop for each would mispredict its end.
  std::array<uint16_t, size_t{kMaxBandRows} * kMaxRunOutliers> slots;
  static_assert(kMaxRunOutliers == 4);
  int count = 0;
  uint64_t row_slots = 0x0003000200010000;
  for (int row = 0; row < rows; ++row, row_slots += 0x0004000400040004) {
    Store(row_slots, &slots[count]);
    count += inputs[row].outliers.count;
  }
  for (int i = 0; i < count; ++i) {
    const size_t row = slots[i] / kMaxRunOutliers;
    const RunOutliers& outliers = inputs[row].outliers;
    const int input = outliers.inputs[slots[i] % kMaxRunOutliers];
    const Floats value = Splat(outliers.values[slots[i] % kMaxRunOutliers]);
    const std::byte* block = run.codes + input / kBlockInputs * Codes::kBlockBytes;

    SPILLWAY_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Words bytes = Codes::Bytes(block, run.table, DotOf(input), half);
      const Floats code = ToFloat(As<Ints>(bytes >> (8 * ByteOf(input)) & 0xFF) - run.centre);
      const SpanScales span = Scales::At(run, input, half);
      results[row][half] = MulAdd(MulAdd(code, span.scale, span.offset), value, results[row][half]);
    }
  }
}

// A run's codes as IntegerCodes<8> reads them.
using RunBytes = std::array<Words, size_t{kRunInputs} / kBlockInputs * kBlockDots * 2>;

template <typename Codes>
[[gnu::noinline]] void UnpackRun(const PanelRun& run, RunBytes& __restrict bytes) {
  const WordsPair table = run.table;
  SPILLWAY_NO_UNROLL
  for (int block = 0; block < run.blocks; ++block) {
    SPILLWAY_UNROLL
    for (int i = 0; i < 2 * kBlockDots; ++i) {
      bytes[block * 2 * kBlockDots + i] =
          Codes::Bytes(run.codes + block * Codes::kBlockBytes, table, i / 2, i % 2);
    }
  }
}

}  // namespace spillway::SPILLWAY_TARGET
