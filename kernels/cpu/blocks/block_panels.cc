#include "kernels/cpu/blocks/block_panels.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <vector>

#include "base/sizes.h"

namespace spillway {
namespace {

using StepBytes = uint8_t __attribute__((vector_size(16)));
using StepDots = uint32_t __attribute__((vector_size(16)));

// Calls visit(first input, inputs, header, codes) for each run of a panel.
template <typename Visit>
void ForEachRun(const PackedMatrix& packed, int panel, Visit visit) {
  const size_t lanes = packed.width / 2;
  auto* run = reinterpret_cast<uint32_t*>(packed.panel(panel));
  for (int first = 0; first < packed.inputs(); first += kRunInputs) {
    const int inputs = std::min(kRunInputs, packed.inputs() - first);
    uint32_t* codes = run + packed.plan.HeaderPlanes(inputs) * lanes;
    visit(first, inputs, reinterpret_cast<uint16_t*>(run), codes);
    run = codes + CeilDiv(inputs, kBlockInputs) * 2 * packed.plan.code_bits * lanes;
  }
}

// Calls visit(field, bit, width) for each of a row's scales and mins in a run, with its first bit
// in the header's planes laid end to end.
template <typename Row, typename Visit>
void ForEachScale(const BlockPlan& plan, Row& row, int first, int inputs, Visit visit) {
  int bit = 0;
  for (auto* supers : {&row.super_scales, &row.super_mins}) {
    if (supers->empty()) continue;
    visit((*supers)[first / kRunInputs], bit, 16);
    bit += 16;
  }
  for (auto* fields : {&row.scales, &row.mins}) {
    for (int group = 0; !fields->empty() && group < plan.GroupsOf(inputs); ++group) {
      visit((*fields)[(first >> plan.group_shift) + group], bit, plan.field_bits);
      bit += plan.field_bits;
    }
  }
}

// The four dots of 16 inputs.
StepDots DotsOf(const uint8_t* codes) {
  using Halves = uint64_t __attribute__((vector_size(16)));
  Halves both;
  std::memcpy(&both, codes, sizeof(both));
  // As two vectors, so that processors without a general shuffle of bytes need one instruction.
  const auto low = reinterpret_cast<StepBytes>(both);
  const auto high = reinterpret_cast<StepBytes>(__builtin_shufflevector(both, both, 1, 1));
  return reinterpret_cast<StepDots>(
      __builtin_shufflevector(low, high, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23));
}

// Writes one lane of a block, from the codes of that lane's output in each half.
void PackBlockLane(const uint8_t* low, const uint8_t* high, int bits, size_t lanes,
                   uint32_t* target) {
  const std::array dots = {DotsOf(low), DotsOf(high), DotsOf(low + 16), DotsOf(high + 16)};
  const auto append = [&](StepDots words, int count) {
    for (int i = 0; i < count; ++i, target += lanes) *target = words[i];
  };
  const auto fields = [&](size_t step, int first_bit, uint32_t mask) {
    return (dots[2 * step] >> first_bit & mask) | (dots[2 * step + 1] >> first_bit & mask) << 4;
  };
  for (size_t step = 0; step < 2; ++step) {
    if (bits == 8) {
      append(__builtin_shufflevector(dots[2 * step], dots[2 * step + 1], 0, 4, 1, 5), 4);
      append(__builtin_shufflevector(dots[2 * step], dots[2 * step + 1], 2, 6, 3, 7), 4);
    }
    if ((bits & 4) != 0) append(fields(step, 0, 0x0F0F0F0F), 4);
  }
  if ((bits & 2) != 0) {
    append(fields(0, bits & 4, 0x03030303) | fields(1, bits & 4, 0x03030303) << 2, 4);
  }
  if ((bits & 1) != 0) {
    const StepDots both = fields(0, bits & 6, 0x01010101) | fields(1, bits & 6, 0x01010101) << 2;
    append(both | __builtin_shufflevector(both, both, 2, 3, 2, 3) << 1, 2);
  }
}

uint8_t ReadPanelCode(const uint32_t* block, int bits, size_t lanes, int half, int input) {
  const int dot = DotOf(input);
  if (bits == 8) return block[(2 * dot + half) * lanes] >> (8 * ByteOf(input));
  uint32_t code = 0;
  int filled = 0;
  for (const int width : {4, 2, 1}) {
    if ((bits & width) == 0) continue;
    const uint32_t word = block[(2 * filled + dot % (2 * width)) * lanes];
    const int shift = 8 * ByteOf(input) + 4 * half + dot / (2 * width) * width;
    code |= (word >> shift & ((1U << width) - 1)) << filled;
    filled += width;
  }
  return code;
}

}  // namespace

size_t BlockPanelBytes(const PackedMatrix& packed) {
  const BlockPlan& plan = packed.plan;
  const int rest = packed.inputs() % kRunInputs;
  const size_t vectors = packed.inputs() / kRunInputs * plan.HeaderPlanes(kRunInputs) +
                         (rest == 0 ? 0 : plan.HeaderPlanes(rest)) +
                         packed.blocks * 2 * plan.code_bits;
  return vectors * packed.width * sizeof(uint16_t);
}

void PackBlockPanels(const BlockMatrix& source, PackedMatrix& packed) {
  const BlockPlan& plan = packed.plan;
  const size_t width = packed.width;
  const size_t lanes = width / 2;
  std::vector rows(width, BlockRow(source.encoding, source.inputs));
  for (int panel = 0, output = 0; panel < packed.panels; ++panel) {
    for (BlockRow& row : rows) {
      output < source.outputs ? source.read_row(output, row) : row.Clear();
      ++output;
    }
    ForEachRun(packed, panel, [&](int first, int inputs, uint16_t* header, uint32_t* codes) {
      for (size_t lane = 0; lane < width; ++lane) {
        ForEachScale(plan, rows[lane], first, inputs, [&](uint32_t field, int bit, int bits) {
          uint16_t* plane = header + bit / 16 * width + lane;
          *plane |= field << bit % 16;
          if (bit % 16 + bits > 16) plane[width] |= field >> (16 - bit % 16);
        });
      }
      for (int input = first; input < first + inputs; input += kBlockInputs) {
        for (size_t lane = 0; lane < lanes; ++lane) {
          PackBlockLane(&rows[lane].codes[input], &rows[lanes + lane].codes[input], plan.code_bits,
                        lanes, codes + lane);
        }
        codes += 2 * plan.code_bits * lanes;
      }
    });
  }
}

void ReadBlockPanelRow(const PackedMatrix& packed, int output, BlockRow& row) {
  const BlockPlan& plan = packed.plan;
  const int width = packed.width;
  const int lanes = width / 2;
  const auto read_run = [&](int first, int inputs, const uint16_t* header, const uint32_t* codes) {
    ForEachScale(plan, row, first, inputs, [&](uint16_t& field, int bit, int bits) {
      const uint16_t* plane = header + bit / 16 * width + output % width;
      const uint32_t both = *plane | (bit % 16 + bits > 16 ? uint32_t{plane[width]} << 16 : 0);
      field = both >> bit % 16 & ((1U << bits) - 1);
    });
    for (int input = 0; input < inputs; ++input) {
      const uint32_t* block = codes + input / kBlockInputs * 2 * plan.code_bits * lanes;
      row.codes[first + input] = ReadPanelCode(block + output % lanes, plan.code_bits, lanes,
                                               output % width / lanes, input);
    }
  };
  ForEachRun(packed, output / width, read_run);
}

}  // namespace spillway
