#pragma once

// How a block format, such as a GGUF type, FP4 or FP8, turns its fields into weights:
//
//   weight = value(code) * scale - min
//
// A group of inputs shares its scale and min. The kind of code and the kind of scale are
// independent, so the kernels need not know any file format.

#include <cstdint>

namespace spillway {

enum class CodeKind : uint8_t {
  kInteger,  // 1 to 8 bits; the value is the code minus BlockEncoding::zero_code()
  kE4M3,     // 8 bits; the value is the FP8 number divided by 256, so that scales suit float16

  // Codes of 4 bits, which index the values of a Codebook.
  kE2M1,
  kIq4,
  kNf4,
  kBnbFp4,

  // One code indexes a Codebook's grid, whose entry gives the values of 8 or 4 inputs.
  kIq1S,     // 12 bits; the top one subtracts 1/8 instead of adding it, and is equal in a group
  kIq1M,     // the same, with a top bit for each code
  kIq2Xxs,   // 8 bits
  kIq2Xs,    // 9 bits
  kIq2S,     // 10 bits
  kIq3Xxs,   // 8 bits for 4 inputs
  kIq3S,     // 9 bits for 4 inputs
  kTernary,  // 13 bits: 8 digits in base 3, the first input's lowest; a value is its digit minus 1
};

// All but kHalf and kE8M0 are sub-scales, which a float16 super-scale multiplies.
enum class ScaleKind : uint8_t {
  kHalf,      // float16
  kE8M0,      // 2^(field - 127)
  kUnsigned,  // field
  kCentred,   // field - 2^(scale_bits - 1)
  kOdd,       // 2 * field + 1
  kE4M3,      // the FP8 number, which has no sign, divided by 256
};

// Each run of this many inputs has a super-scale of its own. Formats with longer blocks repeat it,
// which costs 1/16 bit a weight and lets a kernel decode a strip by itself.
inline constexpr int kSuperInputs = 128;

// The signs of a grid's values come in runs of this many inputs.
inline constexpr int kSignRunInputs = 8;

struct BlockEncoding {
  CodeKind codes = CodeKind::kInteger;
  uint8_t bits = 0;  // of a code
  // 16, 32, 64 or 128. Groups of 16 need sub-scales, and codes that are E2M1, a grid's, integers of
  // up to 3 bits, or Q6_K's. Integers of 4 bits have float16 scales, or Q4_K's.
  uint8_t group_inputs = 32;
  // Codes of 8 bits take only kHalf. E2M1 takes only kE4M3 or kE8M0, in groups of up to 64.
  ScaleKind scales = ScaleKind::kHalf;
  uint8_t scale_bits = 16;  // a strip's sub-scales and mins have at most 64 in a row
  // Mins are stored like scales, with a super-scale of their own. They need integer codes, and
  // scales that are kHalf or kUnsigned.
  bool has_mins = false;

  bool operator==(const BlockEncoding&) const = default;

  [[nodiscard]] constexpr bool is_grid() const { return codes >= CodeKind::kIq1S; }
  [[nodiscard]] constexpr bool is_table() const { return codes >= CodeKind::kE2M1 && !is_grid(); }
  [[nodiscard]] constexpr bool has_super_scales() const { return scales >= ScaleKind::kUnsigned; }

  // The inputs that one code serves.
  [[nodiscard]] constexpr int code_inputs() const {
    if (!is_grid()) return 1;
    return codes == CodeKind::kIq3Xxs || codes == CodeKind::kIq3S ? 4 : 8;
  }

  // The sign bits that are stored for a run. With 7, every run has an even number of minus signs.
  [[nodiscard]] constexpr int sign_bits() const {
    if (codes == CodeKind::kIq2S || codes == CodeKind::kIq3S) return 8;
    return codes >= CodeKind::kIq2Xxs && codes <= CodeKind::kIq3Xxs ? 7 : 0;
  }

  // The integer code that stands for 0. A single bit gives -0.5 or 0.5.
  [[nodiscard]] constexpr float zero_code() const {
    if (has_mins) return 0;
    return bits == 1 ? 0.5F : static_cast<float>(1 << (bits - 1));
  }
};

}  // namespace spillway
