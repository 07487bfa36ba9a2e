#include "tests/unit/support/random_blocks.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <memory>
#include <vector>

#include "base/sizes.h"
#include "kernels/api/blocks/block_math.h"
#include "kernels/api/dtype.h"

namespace spillway {
namespace {

float LargestCodeValue(const BlockEncoding& encoding) {
  if (encoding.codes == CodeKind::kInteger) return static_cast<float>(1 << (encoding.bits - 1));
  if (encoding.codes == CodeKind::kE4M3) return 448.0F / 256;
  return std::ranges::max(CodebookOf(encoding.codes).values);
}

void DrawCodes(const BlockEncoding& encoding, int inputs, BlockRow& row, Random& random) {
  if (!encoding.is_grid()) {
    for (int input = 0; input < inputs; ++input) {
      row.codes[input] = random.Below(1 << encoding.bits);
      const bool is_nan = encoding.codes == CodeKind::kE4M3 && row.codes[input] % 128 == 127;
      if (is_nan) --row.codes[input];
    }
    return;
  }
  for (int i = 0; i < inputs / encoding.code_inputs(); ++i) {
    row.grid_codes[i] = random.Below(CodebookOf(encoding.codes).entry_count);
    if (encoding.codes == CodeKind::kIq1S)
      row.grid_codes[i] = (row.grid_codes[i] & 0x7FF) | (row.grid_codes[i / 4 * 4] & 0x800);
  }
  for (int run = 0; encoding.sign_bits() > 0 && run < inputs / kSignRunInputs; ++run) {
    const auto signs = static_cast<uint32_t>(random.Below(1 << encoding.sign_bits()));
    row.signs[run] = encoding.sign_bits() == 8 ? signs : signs | (std::popcount(signs) % 2) << 7;
  }
}

// Scales or mins of up to `largest`.
void DrawScales(const BlockEncoding& encoding, int inputs, float largest, bool any_sign,
                std::vector<uint16_t>& fields, std::vector<uint16_t>& supers, Random& random) {
  const auto draw_half = [&](float limit) {
    const float sign = any_sign && random.Below(8) == 0 ? -1 : 1;
    return FloatToHalf(sign * limit * random.Between(0.5F, 1));
  };
  const int field_count = encoding.scales == ScaleKind::kE4M3 ? 127 : 1 << encoding.scale_bits;
  for (int group = 0; group < CeilDiv(inputs, int{encoding.group_inputs}); ++group) {
    if (encoding.scales == ScaleKind::kHalf) {
      fields[group] = draw_half(largest);
    } else if (encoding.scales == ScaleKind::kE8M0) {
      fields[group] = 127 + std::ilogb(largest) - random.Below(3);
    } else {
      // Most of FP8's numbers are tiny, and a row of those would say little.
      const bool large = encoding.scales == ScaleKind::kE4M3 && random.Below(4) != 0;
      fields[group] = large ? 126 - random.Below(16) : random.Below(field_count);
    }
  }
  for (uint16_t& super : supers)
    super = draw_half(largest / BlockScale(encoding, field_count - 1, FloatToHalf(1)));
}

}  // namespace

BlockMatrix RandomBlockMatrix(const BlockEncoding& encoding, int outputs, int inputs, float size,
                              Random& random) {
  const auto rows = std::make_shared<std::vector<BlockRow>>(outputs, BlockRow(encoding, inputs));
  for (BlockRow& row : *rows) {
    DrawCodes(encoding, inputs, row, random);
    DrawScales(encoding, inputs, size / LargestCodeValue(encoding), !encoding.has_mins, row.scales,
               row.super_scales, random);
    if (encoding.has_mins)
      DrawScales(encoding, inputs, size, false, row.mins, row.super_mins, random);
  }
  return {outputs, inputs, encoding, [rows](int output, BlockRow& row) {
            const BlockRow& source = (*rows)[output];
            for (const auto bytes : {&BlockRow::codes, &BlockRow::signs})
              std::ranges::copy(source.*bytes, (row.*bytes).begin());
            for (const auto fields : {&BlockRow::grid_codes, &BlockRow::scales, &BlockRow::mins,
                                      &BlockRow::super_scales, &BlockRow::super_mins}) {
              std::ranges::copy(source.*fields, (row.*fields).begin());
            }
          }};
}

}  // namespace spillway
