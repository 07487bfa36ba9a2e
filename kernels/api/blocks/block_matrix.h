#pragma once

// A matrix in a block format, as importers hand it to devices. Its rows are unpacked only when a
// device packs them, so slicing and fusing matrices copies no weights.

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "kernels/api/blocks/block_encoding.h"

namespace spillway {

// The fields of one output's weights, each in an element of its own. Arrays that the encoding does
// not use are empty. The others are zero-padded to a multiple of kSuperInputs.
struct BlockRow {
  BlockRow(const BlockEncoding& encoding, int inputs);

  // Makes every weight 0.
  void Clear();

  std::vector<uint8_t> codes;        // for each input, except in grids
  std::vector<uint16_t> grid_codes;  // for each code_inputs()
  std::vector<uint8_t> signs;        // for each run; bit i negates its input i
  // For each group: the bits of a float16, or a narrower field.
  std::vector<uint16_t> scales;
  std::vector<uint16_t> mins;
  // For each kSuperInputs: the bits of a float16.
  std::vector<uint16_t> super_scales;
  std::vector<uint16_t> super_mins;
};

struct BlockMatrix {
  int outputs = 0;
  int inputs = 0;  // a multiple of 8; the last group may be short
  BlockEncoding encoding;
  // Writes every field that the inputs use, and leaves the padding alone. It owns what it reads
  // from, and calls may run concurrently.
  std::function<void(int output, BlockRow& row)> read_row;
};

void DecodeBlockRow(const BlockEncoding& encoding, const BlockRow& row, std::span<float> weights);

// Output j of the result is output picks[j] of the parts laid end to end, or zeros if that is
// negative. The parts have the same inputs and encoding.
BlockMatrix SelectBlockRows(std::vector<BlockMatrix> parts, std::vector<int32_t> picks);

}  // namespace spillway
