#pragma once

// Weights are cut into panels of `width` adjacent outputs, two vectors wide, and a kernel reads a
// panel once from start to end. Each output has its own lane, so no sum crosses a vector.
// Inputs are padded to whole blocks and outputs to whole panels, both with zeros.

#include <cstdint>
#include <memory>
#include <vector>

#include "base/sizes.h"
#include "kernels/api/device.h"
#include "kernels/api/tiled_matrix.h"
#include "kernels/cpu/blocks/block_plan.h"

namespace spillway {

inline constexpr int kBlockInputs = 32;

enum class Packing : uint8_t {
  // [input][width] 16-bit values.
  kHalf,
  kBFloat,
  // Groups of whole blocks, multiplied as integers. Each is `width` float16 scales, `width`
  // float16 offsets, then its blocks of codes. A weight is
  // ((code - middle_code) * scale + offset) * unit. Below 4 bits, a block's four rows are folded
  // as the pieces of a TiledMatrix are.
  kBlockGroups,
  // Groups of a multiple of 16 inputs or outputs: not panels, but a TiledMatrix, times `unit`.
  // An odd number of groups across outputs is padded with a group of zeros. Block formats with a
  // grid are also held so.
  kTiles,
  // Any other grouping: blocks of codes alone, decoded to floats through GroupTables.
  kTableGroups,
  // The other block formats: see blocks/block_panels.h.
  kBlockPanels,
};

// A block of codes is rows of `width` words. Adjacent inputs lie `input_bits` apart in a word, and
// the next ones fill the gaps, so a shift and a mask line codes up with the rounded inputs.
constexpr int InputsPerDot(int input_bits) { return 32 / input_bits; }
constexpr int CodeRow(int input, int field_bits) { return input * field_bits / 32; }
constexpr int CodeShift(int input, int field_bits, int input_bits) {
  return input * input_bits % 32 + input / InputsPerDot(input_bits) * field_bits % input_bits;
}

// A weight is code * scale + offset. A panel's entries for one input are adjacent, and start at
// panel_starts[panel] + input / inputs_per_step * step.
struct GroupTables {
  std::vector<float> scales;
  std::vector<float> offsets;
  std::vector<size_t> panel_starts;
  int inputs_per_step = 1;
  size_t step = 0;
};

struct PackedMatrix final : DeviceMatrix {
  PackedMatrix(int outputs, int inputs, int panel_width)
      : DeviceMatrix(outputs, inputs, DType::kF32),
        width(panel_width),
        panels(CeilDiv(outputs, panel_width)),
        blocks(CeilDiv(inputs, kBlockInputs)) {}

  [[nodiscard]] size_t bytes() const override;
  [[nodiscard]] bool folded() const { return block_rows < 4; }
  [[nodiscard]] std::byte* panel(int index) const { return data.get() + index * panel_bytes; }

  // What one row's inputs take for Packing::kBlockPanels.
  [[nodiscard]] size_t RoundedRowBytes() const {
    return CeilDiv(inputs(), kRunInputs) * RoundedRunBytes(plan.input_bits);
  }

  // Adds one row of a dense or block matrix to `sums`.
  void AddRow(int output, float* sums) const;

  int width;
  int panels;
  int blocks;
  Packing packing = Packing::kHalf;
  size_t panel_bytes = 0;
  Buffer data;
  size_t data_bytes = 0;

  int field_bits = 0;           // 4 or 8: what a code is stored in
  std::vector<int32_t> gather;  // packed input p is arriving input gather[p]; empty if that is p

  int input_bits = 16;  // what inputs are rounded to; 8 only for 4-bit fields
  int group_blocks = 0;
  int block_rows = 0;  // of codes, once folded
  float middle_code = 0;
  float unit = 1;  // a power of two that brings scales and offsets into float16's range

  GroupTables tables;
  TiledMatrix tiled;
  BlockPlan plan;
};

absl::StatusOr<std::unique_ptr<PackedMatrix>> PackMatrix(const Matrix& matrix,
                                                         const UploadOptions& options,
                                                         int panel_width, ByteDots byte_dots);

}  // namespace spillway
