#pragma once

// Word operations on packed codes. A row has one word for each output, holding the codes of
// adjacent inputs in fields of 4 or 8 bits.

#include <span>

#include "kernels/api/matrix.h"
#include "kernels/api/tiled_matrix.h"

namespace spillway {

// A piece of a strip comes from this many rows.
inline constexpr int kPieceRows = 4;

// A word of codes that all stand for zero. Codes of up to 4 bits have fields of 4.
constexpr uint32_t MiddleCodes(int bits) {
  return bits <= 4 ? 0x11111111U << (bits - 1) : 0x80808080;
}

// Makes the row that holds `inputs` as codes of `bits`, with narrower codes in the middle of that
// range. Fields beyond `inputs`, and those of negative ones, are padding. Returns `scratch`, or the
// matrix's own row if that is the same.
const uint32_t* GatherCodeRow(const QuantizedMatrix& matrix, std::span<const int32_t> inputs,
                              int bits, uint32_t* scratch);

// Folds four pieces of equal size into `bits` pieces, from 1 to 3, as TiledMatrix describes.
// A piece is a multiple of four words.
void FoldPieces(std::span<const uint32_t> pieces, int bits, std::byte* target);

// Writes a piece of a strip from the first kTileOutputs words of rows `stride` words apart.
void InterleavePiece(const uint32_t* rows, size_t stride, int field_bits, std::byte* target);

}  // namespace spillway
