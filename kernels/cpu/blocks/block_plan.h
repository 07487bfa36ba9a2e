#pragma once

// How the CPU multiplies by a block format. The kernels take a run of up to 128 inputs of one panel
// at a time: they turn its scales into floats, and its codes into unsigned bytes whose dot products
// with the rounded inputs are exact. Dense matrices are stored as such runs (see block_panels.h),
// and the strips of experts are transposed into them.

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/sizes.h"
#include "kernels/api/blocks/block_encoding.h"

namespace spillway {

inline constexpr int kRunInputs = kSuperInputs;
inline constexpr int kMaxRunGroups = 8;
inline constexpr int kMaxRunOutliers = 4;

// The most rows that share one unpacking of a run.
inline constexpr int kMaxBandRows = 72;

enum class CodeForm : uint8_t {
  kIntegers,
  kTable,      // 4 bits that pick a byte; grids take this form once their entries are looked up
  kWideTable,  // 4 bits that pick a 16-bit value
  kFp8,        // converted to floats, since no 16-bit integer spans its range
};

// What an instruction set's dot products of bytes can hold.
enum class ByteDots : uint8_t {
  kUnused,  // inputs keep 16 bits
  kNarrow,  // sums of 16 bits, which suit codes of up to 6
  kWide,
};

// A weight is (byte - centre) * scale + offset. In a group, scale is the format's times `unit`, and
// offset is scale * centre_shift - min.
struct BlockPlan {
  BlockEncoding encoding;
  CodeForm form = CodeForm::kIntegers;
  int code_bits = 0;  // as the kernels read them
  int run_inputs = kRunInputs;
  int group_shift = 0;  // the inputs of a group within a run, as a power of two
  int field_bits = 0;   // of a stored scale
  int input_bits = 16;  // 8, 16, or 32 for floats
  int span = 32;        // the inputs of one integer sum: 16 or 32
  int centre = 0;
  float centre_shift = 0;
  float unit = 1;
  std::array<std::array<uint8_t, 16>, 2> table = {};  // low bytes, then high ones

  [[nodiscard]] bool has_offsets() const { return encoding.has_mins || centre_shift != 0; }
  [[nodiscard]] int GroupsOf(int inputs) const { return ((inputs - 1) >> group_shift) + 1; }

  // A run's header is planes of 16 bits for each output, in the order that a strip has them.
  [[nodiscard]] int SuperPlanes() const {
    return encoding.has_super_scales() ? 1 + int{encoding.has_mins} : 0;
  }
  [[nodiscard]] int FieldPlanes(int groups) const {
    return CeilDiv((1 + int{encoding.has_mins}) * groups * field_bits, 16);
  }
  [[nodiscard]] int HeaderPlanes(int inputs) const {
    return SuperPlanes() + FieldPlanes(GroupsOf(inputs));
  }
};

BlockPlan PlanForPanels(const BlockEncoding& encoding, ByteDots dots);
BlockPlan PlanForStrips(const BlockEncoding& encoding);

// For each code of a grid, byte i is the index of its input i's value.
const uint64_t* GridBytes(CodeKind kind);

// A block of 32 inputs is eight dots: words with a byte for each of four inputs. These give an
// input's place, which is the one that it has in a strip. Grids keep the inputs' own order.
constexpr int DotOf(int input) { return input % 32 / 16 * 4 + input % 8 / 2; }
constexpr int ByteOf(int input) { return input % 2 * 2 + input / 8 % 2; }

// Inputs that would cost the rest of their run its precision, were they rounded to 8 bits with it.
struct RunOutliers {
  std::array<float, kMaxRunOutliers> values;
  std::array<uint8_t, kMaxRunOutliers> inputs;
  int count;
};

// One row's inputs for a run. A matmul's rows are stored as [run][row].
template <int kInputBits>
struct RoundedRun {
  using Value = std::conditional_t<kInputBits == 8, int8_t,
                                   std::conditional_t<kInputBits == 16, int16_t, float>>;

  // By dot. Wider values are in two pairs: those of bytes 0 and 2, then those of bytes 1 and 3.
  std::array<Value, kRunInputs> values;
  // Each span's integer sum starts from here, which takes the centre off its codes.
  std::array<uint32_t, kMaxRunGroups> starts;
  std::array<float, kMaxRunGroups> sums;  // of each span's values
  float scale;
  RunOutliers outliers;
};

constexpr size_t RoundedRunBytes(int input_bits) {
  if (input_bits == 8) return sizeof(RoundedRun<8>);
  return input_bits == 16 ? sizeof(RoundedRun<16>) : sizeof(RoundedRun<32>);
}

constexpr int WideInputBits(const BlockEncoding& encoding) {
  return encoding.codes == CodeKind::kE4M3 ? 32 : 16;
}

}  // namespace spillway
