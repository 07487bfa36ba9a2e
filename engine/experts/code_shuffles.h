#pragma once

// Word operations on packed codes. A row has one word for each output, holding the codes of
// 32 / bits adjacent inputs.

#include <span>

#include "kernels/api/matrix.h"
#include "kernels/api/tiled_matrix.h"

namespace spillway {

// A quarter of a strip's codes, which comes from this many rows.
inline constexpr int kQuarterRows = 4;
inline constexpr int kQuarterBytes = kStripCodeBytes / 4;

// A word of codes that all stand for zero.
constexpr uint32_t MiddleCodes(int bits) { return bits == 4 ? 0x88888888 : 0x80808080; }

// Makes the row that holds `inputs` in fields of `bits`, with narrower codes in the middle of their
// field. Fields beyond `inputs`, and those of negative ones, are padding. Returns `scratch`, or the
// matrix's own row if that is the same.
const uint32_t* GatherCodeRow(const QuantizedMatrix& matrix, std::span<const int32_t> inputs,
                              int bits, uint32_t* scratch);

// Writes a quarter of a strip from the first kTileOutputs words of rows `stride` words apart.
void InterleaveQuarter(const uint32_t* rows, size_t stride, int bits, std::byte* target);

}  // namespace spillway
