#pragma once

// How a panel holds a block format other than a grid. It is a series of runs, each a header (see
// BlockPlan) and then up to four blocks of codes. The last run has only the planes and blocks that
// its inputs need. Everything is in vectors: half as many words as the panel has outputs.
//
// A word serves the same lane of both halves of the panel. Codes of 8 bits take the vectors
// [dot][half]. Narrower ones are cut into planes of 4, 2 and 1 bits, lowest first, as their width
// needs. A plane of n bits is 2n vectors. Dot d is in vector d % 2n, and in each byte its field
// starts at bit half * 4 + d / 2n * n.

#include <cstddef>

#include "kernels/api/blocks/block_matrix.h"
#include "kernels/cpu/matmul/packed_matrix.h"

namespace spillway {

// These need the matrix's plan.
size_t BlockPanelBytes(const PackedMatrix& packed);
// The matrix's data must be zeros.
void PackBlockPanels(const BlockMatrix& source, PackedMatrix& packed);
void ReadBlockPanelRow(const PackedMatrix& packed, int output, BlockRow& row);

}  // namespace spillway
