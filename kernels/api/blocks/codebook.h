#pragma once

// The fixed tables behind codes that are neither integers nor FP8.

#include <array>
#include <cstdint>
#include <span>

#include "kernels/api/blocks/block_encoding.h"

namespace spillway {

struct Codebook {
  // A table's 16 values, or the up to 8 that a grid's entries choose from.
  std::array<float, 16> values = {};
  // Every value is this times an integer from -127 to 127; 0 if there is no such number.
  float unit = 0;
  // The grid's part of GridEntries().
  int first_entry = 0;
  int entry_count = 0;
};

// Empty for integers and FP8.
const Codebook& CodebookOf(CodeKind kind);

// The entries of all grids. Nibble i of an entry is the index of its input i's value.
std::span<const uint32_t> GridEntries();

}  // namespace spillway
