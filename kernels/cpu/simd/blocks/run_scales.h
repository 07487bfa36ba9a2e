#pragma once

// Turns the header of a run into a scale and an offset for each group and output.

#include "kernels/cpu/simd/vector/vector_math.h"

namespace spillway::SPILLWAY_TARGET {

struct RunScales {
  std::array<FloatsPair, kMaxRunGroups> scales;
  std::array<FloatsPair, kMaxRunGroups> offsets;
  // Only for IntegerScales: the sub-scales, each twice in its word, and what multiplies them.
  std::array<std::array<Words, 2>, kMaxRunGroups> factors;
  FloatsPair supers;
  const std::byte* header;
  int group_shift;
  bool has_offsets;
};

// The arguments that the common formats fix at compile time.
struct HeaderShape {
  ScaleKind kind;
  int field_bits;
  int scale_bits;
  bool has_mins;
  int groups;

  bool operator==(const HeaderShape&) const = default;
};

inline constexpr HeaderShape kQ4KHeader = {ScaleKind::kUnsigned, 6, 6, true, 4};  // also Q5_K's
inline constexpr HeaderShape kQ6KHeader = {ScaleKind::kCentred, 8, 8, false, 8};
inline constexpr HeaderShape kNvFp4Header = {ScaleKind::kE4M3, 8, 8, false, 8};

inline HeaderShape HeaderShapeOf(const BlockPlan& plan, int groups) {
  const BlockEncoding& encoding = plan.encoding;
  return {encoding.scales, plan.field_bits, encoding.scale_bits, encoding.has_mins, groups};
}

// Field `index` of the 64 bits that each lane has in `low` and `high`.
[[gnu::always_inline]] inline Ints ScaleField(const HeaderShape& shape, Words low, Words high,
                                              int index) {
  const int bit = index * shape.field_bits;
  Words field = bit < 32 ? low >> bit : high >> (bit - 32);
  if (bit < 32 && bit + shape.field_bits > 32) field |= high << (32 - bit);
  return As<Ints>(field & ((1U << shape.scale_bits) - 1));
}

[[gnu::always_inline]] inline Floats ScaleOfField(const HeaderShape& shape, Ints field,
                                                  Floats super) {
  switch (shape.kind) {
    case ScaleKind::kE8M0:  // The field 0 gives 0 instead of a slow subnormal.
      return As<Floats>(field << 23) * super;
    case ScaleKind::kE4M3:
      return super *
             (field < 8 ? ToFloat(field) * 0x1p-17F : As<Floats>((field << 20) + (112 << 23)));
    case ScaleKind::kCentred:
      return MulAdd(ToFloat(field), super,
                    super * (static_cast<float>(1 << shape.scale_bits) * -0.5F));
    case ScaleKind::kOdd:
      return MulAdd(ToFloat(field + field), super, super);
    default:
      return ToFloat(field) * super;
  }
}

[[gnu::always_inline]] inline void ReadSubScales(const HeaderShape& shape, float unit,
                                                 const std::byte* header, RunScales& run) {
  const int streams = shape.has_mins ? 2 : 1;
  const int bits = streams * shape.groups * shape.field_bits;
  SPILLWAY_UNROLL
  for (int half = 0; half < 2; ++half) {
    const std::byte* plane = header + half * sizeof(Shorts);
    Floats super = Splat(unit);
    Floats super_min{};
    if (shape.kind != ScaleKind::kE8M0) {
      super *= LoadHalves(plane);
      if (shape.has_mins) super_min = -LoadHalves(plane + sizeof(Words));
      plane += streams * sizeof(Words);
    }
    Words low = LoadShorts(plane);
    Words high{};
    if (bits > 16) low |= LoadShorts(plane + sizeof(Words)) << 16;
    if (bits > 32) high = LoadShorts(plane + 2 * sizeof(Words));
    if (bits > 48) high |= LoadShorts(plane + 3 * sizeof(Words)) << 16;
    for (int group = 0; group < shape.groups; ++group) {
      run.scales[group][half] = ScaleOfField(shape, ScaleField(shape, low, high, group), super);
      if (!shape.has_mins) continue;
      run.offsets[group][half] =
          ToFloat(ScaleField(shape, low, high, shape.groups + group)) * super_min;
    }
  }
}

// Offsets are written only if the plan has any.
[[gnu::noinline]] inline void ReadRunScales(const BlockPlan& plan, int groups,
                                            RunScales& __restrict run) {
  const std::byte* header = run.header;
  const HeaderShape shape = HeaderShapeOf(plan, groups);
  if (shape.kind == ScaleKind::kHalf) {
    for (int group = 0; group < groups; ++group, header += sizeof(Words)) {
      SPILLWAY_UNROLL
      for (int half = 0; half < 2; ++half) {
        const std::byte* plane = header + half * sizeof(Shorts);
        run.scales[group][half] = LoadHalves(plane) * plan.unit;
        if (shape.has_mins) run.offsets[group][half] = -LoadHalves(plane + groups * sizeof(Words));
      }
    }
  } else if (shape == kQ4KHeader) {
    ReadSubScales(kQ4KHeader, 1, header, run);
  } else if (shape == kQ6KHeader) {
    ReadSubScales(kQ6KHeader, plan.unit, header, run);
  } else if (shape == kNvFp4Header) {
    ReadSubScales(kNvFp4Header, plan.unit, header, run);
  } else {
    ReadSubScales(shape, plan.unit, header, run);
  }
  for (int i = 0; plan.centre_shift != 0 && i < 2 * groups; ++i) {
    Floats& offset = run.offsets[i / 2][i % 2];
    offset = MulAdd(run.scales[i / 2][i % 2], Splat(plan.centre_shift),
                    shape.has_mins ? offset : Floats{});
  }
}

// A kernel takes its scales from one of the readers below. Next gives those of the span that
// starts at an input, and is called for each span in turn; its offset counts only with
// kGivesOffsets. At gives both for any input. kRead, if there is one, is called first.
struct SpanScales {
  Floats scale;
  Floats offset;
};

// For any format.
struct ReadyScales {
  static constexpr auto kRead = ReadRunScales;
  static constexpr bool kScalesIntegers = false;
  static constexpr bool kGivesOffsets = false;
  static constexpr bool kHasCentre = true;

  explicit ReadyScales(const RunScales& run) : run_(run) {}

  [[gnu::always_inline]] static SpanScales At(const RunScales& run, size_t input, int half) {
    const size_t group = input >> run.group_shift;
    return {run.scales[group][half], run.has_offsets ? run.offsets[group][half] : Floats{}};
  }
  [[nodiscard, gnu::always_inline]] SpanScales Next(size_t input, int half) const {
    return At(run_, input, half);
  }

 private:
  const RunScales& run_;
};

inline const std::byte* PlaneOf(const RunScales& run, size_t plane, int half) {
  return run.header + (2 * plane + half) * sizeof(Shorts);
}

// With one row, reading the scales first would take a third as long as multiplying. These two
// readers decode the header of a whole run as they go.
struct Q4KScales {
  static constexpr std::nullptr_t kRead = nullptr;
  static constexpr bool kScalesIntegers = false;
  static constexpr bool kGivesOffsets = true;
  static constexpr bool kHasCentre = false;

  [[gnu::always_inline]] explicit Q4KScales(const RunScales& run) {
    SPILLWAY_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Words middle = LoadShorts(PlaneOf(run, 3, half));
      supers_[half] = {LoadHalves(PlaneOf(run, 0, half)), -LoadHalves(PlaneOf(run, 1, half))};
      scales_[half] = LoadShorts(PlaneOf(run, 2, half)) | middle << 16;
      mins_[half] = middle >> 8 | LoadShorts(PlaneOf(run, 4, half)) << 8;
    }
  }

  [[gnu::always_inline]] static SpanScales At(const RunScales& run, size_t input, int half) {
    Q4KScales reader(run);
    reader.scales_[half] >>= input / 32 * 6;
    reader.mins_[half] >>= input / 32 * 6;
    return reader.Next(input, half);
  }
  [[gnu::always_inline]] SpanScales Next(size_t /*input*/, int half) {
    const SpanScales next = {ToFloat(As<Ints>(scales_[half] & 63)) * supers_[half].scale,
                             ToFloat(As<Ints>(mins_[half] & 63)) * supers_[half].offset};
    scales_[half] >>= 6;
    mins_[half] >>= 6;
    return next;
  }

 private:
  std::array<SpanScales, 2> supers_;
  std::array<Words, 2> scales_;
  std::array<Words, 2> mins_;
};

struct Q6KScales {
  static constexpr std::nullptr_t kRead = nullptr;
  static constexpr bool kScalesIntegers = false;
  static constexpr bool kGivesOffsets = false;
  static constexpr bool kHasCentre = true;

  [[gnu::always_inline]] explicit Q6KScales(const RunScales& run)
      : run_(run), supers_{LoadHalves(PlaneOf(run, 0, 0)), LoadHalves(PlaneOf(run, 0, 1))} {}

  [[gnu::always_inline]] static SpanScales At(const RunScales& run, size_t input, int half) {
    return Q6KScales(run).Next(input, half);
  }
  [[nodiscard, gnu::always_inline]] SpanScales Next(size_t input, int half) const {
    const Words fields = LoadShorts(PlaneOf(run_, 1 + input / 32, half));
    const Words field = input % 32 < 16 ? fields & 0xFF : fields >> 8;
    return {MulAdd(ToFloat(As<Ints>(field)), supers_[half], supers_[half] * -128), Floats{}};
  }

 private:
  const RunScales& run_;
  FloatsPair supers_;
};

// Where the sums of byte products are pairs, the instruction that joins them can also apply an
// integer sub-scale. That spares many rows a conversion and a multiplication for each span.
template <HeaderShape kShape>
struct IntegerScales : ReadyScales {
  [[gnu::noinline]] static void Read(const BlockPlan& plan, int groups, RunScales& __restrict run) {
    ReadRunScales(plan, groups, run);
    constexpr int kFirstPlane = kShape.has_mins ? 2 : 1;
    SPILLWAY_UNROLL
    for (int half = 0; half < 2; ++half) {
      std::array<Words, 2> words{};
      SPILLWAY_UNROLL
      for (int plane = 0; 16 * plane < kShape.groups * kShape.field_bits; ++plane) {
        words[plane / 2] |= LoadShorts(PlaneOf(run, kFirstPlane + plane, half)) << (plane % 2 * 16);
      }
      SPILLWAY_UNROLL
      for (int group = 0; group < kShape.groups; ++group) {
        Ints field = ScaleField(kShape, words[0], words[1], group);
        if (kShape.kind == ScaleKind::kCentred) field -= 1 << (kShape.scale_bits - 1);
        run.factors[group][half] = (As<Words>(field) & 0xFFFF) | As<Words>(field) << 16;
      }
      run.supers[half] = LoadHalves(PlaneOf(run, 0, half));
    }
  }

  static constexpr auto kRead = Read;
  static constexpr bool kScalesIntegers = true;
  static constexpr bool kHasCentre = !kShape.has_mins;

  explicit IntegerScales(const RunScales& run) : ReadyScales(run), factors(run.factors.data()) {}

  const std::array<Words, 2>* factors;  // for each span
};

}  // namespace spillway::SPILLWAY_TARGET
