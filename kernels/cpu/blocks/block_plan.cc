#include "kernels/cpu/blocks/block_plan.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "kernels/api/blocks/block_strip.h"
#include "kernels/api/blocks/codebook.h"

namespace spillway {
namespace {

// The largest that 32 inputs of 16 bits can be multiplied by within 32 bits.
constexpr float kMaxWideValue = 2047;

void PlanTable(const std::array<float, 16>& values, float unit, BlockPlan& plan) {
  plan.form = unit == 0 ? CodeForm::kWideTable : CodeForm::kTable;
  plan.code_bits = 4;
  // Tables without a unit run from -1 to 1.
  plan.unit = unit == 0 ? 1 / kMaxWideValue : unit;
  std::array<int, 16> integers;
  for (int code = 0; code < 16; ++code) {
    integers[code] = static_cast<int>(std::rint(values[code] / plan.unit));
    if (unit != 0) plan.centre = std::max(plan.centre, std::abs(integers[code]));
  }
  for (int code = 0; code < 16; ++code) {
    plan.table[0][code] = static_cast<uint8_t>(integers[code] + plan.centre);
    plan.table[1][code] = static_cast<uint8_t>(integers[code] >> 8);
  }
}

BlockPlan PlanWithWideInputs(const BlockEncoding& encoding, bool for_strips) {
  const BlockStrip strip(encoding);
  BlockPlan plan = {.encoding = encoding,
                    .code_bits = encoding.bits,
                    .run_inputs = for_strips ? strip.inputs : kRunInputs,
                    .field_bits = strip.field_bits,
                    .input_bits = WideInputBits(encoding),
                    .span = std::min<int>(32, encoding.group_inputs)};
  plan.group_shift = std::countr_zero(std::min<unsigned>(encoding.group_inputs, plan.run_inputs));
  if (encoding.codes == CodeKind::kE4M3) {
    plan.form = CodeForm::kFp8;
  } else if (encoding.codes == CodeKind::kInteger) {
    plan.centre =
        encoding.bits > 4 ? 1 << (encoding.bits - 1) : static_cast<int>(encoding.zero_code());
    plan.centre_shift = static_cast<float>(plan.centre) - encoding.zero_code();
    if (for_strips) plan.code_bits = encoding.bits > 4 ? 8 : 4;
  } else {
    const Codebook& codebook = CodebookOf(encoding.codes);
    std::array<float, 16> values = codebook.values;
    for (int code = 0; code < 16; ++code) {
      // A grid's sign becomes the fourth bit of its value's index.
      if (encoding.is_grid() && code >= 8) values[code] = -values[code - 8];
      if (for_strips && encoding.codes == CodeKind::kE2M1) {
        values[code] = codebook.values[code >> 1 | (code & 1) << 3];
      }
    }
    PlanTable(values, codebook.unit, plan);
  }
  return plan;
}

}  // namespace

BlockPlan PlanForPanels(const BlockEncoding& encoding, ByteDots dots) {
  BlockPlan plan = PlanWithWideInputs(encoding, false);
  if (dots == ByteDots::kUnused || encoding.bits == 8 || plan.form == CodeForm::kWideTable) {
    return plan;
  }
  if (dots == ByteDots::kNarrow) {
    // Each of two 16-bit sums takes half of a span's products, with inputs of up to 127.
    if (plan.centre > 32) return plan;
    if (plan.centre > 16) plan.span = 16;
  }
  plan.input_bits = 8;
  return plan;
}

BlockPlan PlanForStrips(const BlockEncoding& encoding) {
  return PlanWithWideInputs(encoding, true);
}

const uint64_t* GridBytes(CodeKind kind) {
  static const std::vector<uint64_t> entries = [] {
    std::vector<uint64_t> spread;
    for (const uint64_t nibbles : GridEntries()) {
      uint64_t& bytes = spread.emplace_back();
      for (int i = 0; i < 8; ++i) bytes |= (nibbles >> (4 * i) & 7) << (8 * i);
    }
    return spread;
  }();
  return &entries[CodebookOf(kind).first_entry];
}

}  // namespace spillway
