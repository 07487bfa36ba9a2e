#include "kernels/cuda/matmul/blocks/block_kind.h"

#include <cmath>

namespace spillway::cuda {

BlockTables BlockTablesFor(const LaunchContext& context, const TiledMatrix& matrix) {
  if (!matrix.encoding.is_block()) return {};
  const BlockEncoding& encoding = matrix.encoding.block.encoding;
  const Codebook& codebook = CodebookOf(encoding.codes);
  BlockTables tables = {.formula = FieldFormula(encoding),
                        .grid = context.grids + codebook.first_entry,
                        .grid_entries = codebook.entry_count,
                        .unit = codebook.unit};
  std::array<uint16_t, 16> values;
  FromFloats(codebook.values.data(), values.size(),
             context.cores == Cores::kSm80 ? matrix.dtype : DType::kF16, values.data());
  for (size_t i = 0; i < values.size(); ++i) {
    if (const float value = codebook.values[i]; encoding.is_grid())
      values[i] = std::lround(std::abs(value) / codebook.unit) + (value < 0 ? 0x8000 : 0);
    tables.low_bytes[i / 4] |= (values[i] & 0xFFU) << (i % 4 * 8);
    tables.high_bytes[i / 4] |= uint32_t{values[i]} >> 8 << (i % 4 * 8);
  }
  return tables;
}

}  // namespace spillway::cuda
