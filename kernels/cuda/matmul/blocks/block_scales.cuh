#pragma once

// Decodes the scales of a strip in a block format. Lane r decodes those of row r, and the lanes
// that multiply that row fetch them with shuffles, so no scale is decoded twice.

#include "kernels/cuda/matmul/blocks/block_kind.h"
#include "kernels/cuda/primitives/block.cuh"
#include "kernels/cuda/primitives/numbers.cuh"

namespace spillway::cuda {

// The scales and mins for kSets equal parts of one row. A group may span several parts.
template <int kSets, bool kMayHaveMins>
struct RowScales {
  __device__ __forceinline__ void Decode(const BlockStrip& layout, const FieldFormula& formula,
                                         const std::byte* strip) {
    const BlockEncoding& encoding = layout.encoding;
    const bool has_mins = kMayHaveMins && encoding.has_mins;
    const std::byte* row = strip + 2 * Lane();
    const auto plane = [&](int offset) -> uint32_t {
      return *reinterpret_cast<const uint16_t*>(row + offset);
    };
    const auto group_of = [&](int set) { return set * layout.groups / kSets; };
    if (encoding.scales == ScaleKind::kHalf) {
#pragma unroll
      for (int set = 0; set < kSets; ++set) {
        const int offset = layout.fields + group_of(set) * kPlaneBytes;
        scales[set] = Widen(DType::kF16, plane(offset));
        mins[set] = has_mins ? Widen(DType::kF16, plane(offset + layout.groups * kPlaneBytes)) : 0;
      }
      return;
    }

    uint32_t planes[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int offset = layout.fields + i * kPlaneBytes;
      planes[i] = 2 * i + 1 < layout.field_bytes ? plane(offset) : 0;
      if (i == 1 && layout.field_bytes == 3)
        planes[i] = static_cast<uint8_t>(strip[offset + Lane()]);
    }
    const uint64_t stream = planes[0] + (planes[1] << 16) | uint64_t{planes[2] + (planes[3] << 16)}
                                                                << 32;
    const auto decode = [&](float(&values)[kSets], int first_field, float super) {
      const float gain = super * formula.gain;
      const float bias = super * formula.bias;
#pragma unroll
      for (int set = 0; set < kSets; ++set) {
        const auto field =
            static_cast<uint32_t>(stream >> ((first_field + group_of(set)) * layout.field_bits));
        values[set] = fmaf(__uint_as_float((field & formula.mask) * formula.place + formula.base),
                           gain, bias);
      }
    };
    decode(scales, 0, encoding.has_super_scales() ? Widen(DType::kF16, plane(layout.scales)) : 1);
    if (kMayHaveMins) {
      decode(mins, has_mins ? layout.groups : 0,
             has_mins ? Widen(DType::kF16, plane(layout.scales + kPlaneBytes)) : 0);
    }
  }

  float scales[kSets];
  float mins[kSets];
};

// The most used encoding of a kind, whose scales are decoded by code that is specialized for it.
constexpr BlockEncoding CommonEncodingOf(BlockKind kind) {
  if (kind == BlockKind::kNibbles)
    return {CodeKind::kInteger, 4, 32, ScaleKind::kUnsigned, 6, true};
  if (kind == BlockKind::kSixBitsFine) return {CodeKind::kInteger, 6, 16, ScaleKind::kCentred, 8};
  if (kind == BlockKind::kFp4) return {CodeKind::kE2M1, 4, 16, ScaleKind::kE4M3, 8};
  return {};
}

template <BlockKind kKind, int kSets, bool kMayHaveMins>
__device__ __forceinline__ RowScales<kSets, kMayHaveMins> DecodeRowScales(
    const BlockStrip& layout, const FieldFormula& formula, const std::byte* strip) {
  constexpr BlockEncoding kCommon = CommonEncodingOf(kKind);
  RowScales<kSets, kMayHaveMins> row;
  if constexpr (kCommon.bits != 0) {
    if (kKind == BlockKind::kSixBitsFine ||
        (layout.encoding.scales == kCommon.scales &&
         layout.encoding.group_inputs == kCommon.group_inputs)) {
      constexpr BlockStrip kLayout(kCommon);
      constexpr FieldFormula kFormula(kCommon);
      row.Decode(kLayout, kFormula, strip);
      return row;
    }
  }
  BlockStrip known = layout;
  if constexpr (kKind == BlockKind::kBytes || kKind == BlockKind::kFp8 ||
                kKind == BlockKind::kNibbles) {
    known.encoding.scales = ScaleKind::kHalf;
  }
  row.Decode(known, formula, strip);
  return row;
}

}  // namespace spillway::cuda
