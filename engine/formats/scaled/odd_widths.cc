#include "engine/formats/scaled/odd_widths.h"

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/formats/scaled/half_scales.h"

namespace spillway {
namespace {

struct OddWidthRows {
  QuantizedMatrix matrix;
  int group_inputs = 0;
  // [groups][outputs]
  std::vector<uint16_t> scales;
  std::vector<uint16_t> mins;

  void Read(int output, BlockRow& row) const {
    const size_t outputs = matrix.outputs;
    const int bits = matrix.bits;
    const uint32_t* words = matrix.codes.get() + output;
    uint8_t* codes = row.codes.data();
    uint64_t stream = 0;
    for (int input = 0, inputs = matrix.inputs, held = 0, word = 0; input < inputs; ++input) {
      if (held < bits) {
        stream |= uint64_t{words[word++ * outputs]} << held;
        held += 32;
      }
      codes[input] = stream & ((1U << bits) - 1);
      stream >>= bits;
      held -= bits;
    }
    for (int group = 0; group * group_inputs < matrix.inputs; ++group) {
      const size_t index = group * group_inputs / matrix.group_size * outputs + output;
      row.scales[group] = scales[index];
      if (!mins.empty()) row.mins[group] = mins[index];
    }
  }
};

absl::StatusOr<Matrix> AsOddWidthBlocks(QuantizedMatrix matrix, const BlockEncoding& encoding,
                                        const std::string& module) {
  const auto rows = std::make_shared<OddWidthRows>();
  SPILLWAY_ASSIGN_OR_RETURN(rows->scales, ToHalfScales(matrix.scales, module));
  if (encoding.has_mins) {
    std::vector<float>& mins = matrix.zeros;
    for (size_t i = 0; i < mins.size(); ++i) mins[i] *= HalfToFloat(rows->scales[i]);
    SPILLWAY_ASSIGN_OR_RETURN(rows->mins, ToHalfScales(mins, module));
  }
  rows->group_inputs = encoding.group_inputs;
  rows->matrix = std::move(matrix);
  return Matrix(BlockMatrix{rows->matrix.outputs, rows->matrix.inputs, encoding,
                            [rows](int output, BlockRow& row) { rows->Read(output, row); }});
}

}  // namespace

StoredMatrix KeepOddWidth(StoredMatrix matrix, const MatrixSlot& slot, bool symmetric) {
  MatrixFormat& format = matrix.format;
  const int group =
      HalfScaleGroup(format.group_size < 0 ? slot.inputs : format.group_size, slot.inputs);
  if (format.bits < 5 || format.bits > 7 || format.act_order || group == 0) return matrix;
  const BlockEncoding encoding = {.bits = static_cast<uint8_t>(format.bits),
                                  .group_inputs = static_cast<uint8_t>(group),
                                  .has_mins = !symmetric};
  format.name = format.Description();
  format.block = encoding;
  matrix.read = [read = std::move(matrix.read), encoding,
                 module = slot.module]() -> absl::StatusOr<Matrix> {
    SPILLWAY_ASSIGN_OR_RETURN(Matrix stored, read());
    return AsOddWidthBlocks(std::get<QuantizedMatrix>(std::move(stored)), encoding, module);
  };
  return matrix;
}

}  // namespace spillway
