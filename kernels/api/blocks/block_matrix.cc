#include "kernels/api/blocks/block_matrix.h"

#include <algorithm>
#include <utility>

#include "base/sizes.h"
#include "kernels/api/blocks/block_math.h"

namespace spillway {

BlockRow::BlockRow(const BlockEncoding& encoding, int inputs) {
  const size_t padded = RoundUp(inputs, kSuperInputs);
  if (encoding.is_grid()) {
    grid_codes.resize(padded / encoding.code_inputs());
  } else {
    codes.resize(padded);
  }
  if (encoding.sign_bits() > 0) signs.resize(padded / kSignRunInputs);
  scales.resize(padded / encoding.group_inputs);
  if (encoding.has_super_scales()) super_scales.resize(padded / kSuperInputs);
  if (encoding.has_mins) {
    mins = scales;
    super_mins = super_scales;
  }
}

void BlockRow::Clear() {
  for (auto* bytes : {&codes, &signs}) std::ranges::fill(*bytes, 0);
  for (auto* fields : {&grid_codes, &scales, &mins, &super_scales, &super_mins})
    std::ranges::fill(*fields, 0);
}

void DecodeBlockRow(const BlockEncoding& encoding, const BlockRow& row, std::span<float> weights) {
  const Codebook& codebook = CodebookOf(encoding.codes);
  const uint32_t* grids = GridEntries().data();
  const auto inputs = static_cast<int>(weights.size());
  for (int group = 0, input = 0; input < inputs; ++group) {
    const auto scale_of = [&](const auto& fields, const auto& supers) {
      return BlockScale(encoding, fields[group], supers.empty() ? 0 : supers[input / kSuperInputs]);
    };
    const float scale = scale_of(row.scales, row.super_scales);
    const float min = encoding.has_mins ? scale_of(row.mins, row.super_mins) : 0;
    for (const int end = std::min(inputs, input + encoding.group_inputs); input < end; ++input) {
      const uint32_t code =
          encoding.is_grid() ? row.grid_codes[input / encoding.code_inputs()] : row.codes[input];
      const bool negative = !row.signs.empty() &&
                            (row.signs[input / kSignRunInputs] >> input % kSignRunInputs & 1) != 0;
      weights[input] =
          CodeValue(encoding, codebook, grids, code, input) * (negative ? -scale : scale) - min;
    }
  }
}

BlockMatrix SelectBlockRows(std::vector<BlockMatrix> parts, std::vector<int32_t> picks) {
  BlockMatrix selected = {static_cast<int>(picks.size()), parts[0].inputs, parts[0].encoding};
  selected.read_row = [parts = std::move(parts), picks = std::move(picks)](int output,
                                                                           BlockRow& row) {
    int pick = picks[output];
    if (pick < 0) return row.Clear();
    const BlockMatrix* part = parts.data();
    for (; pick >= part->outputs; ++part) pick -= part->outputs;
    part->read_row(pick, row);
  };
  return selected;
}

}  // namespace spillway
