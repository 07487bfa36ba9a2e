#pragma once

// What each instruction set does in its own way:
//   kIntegerTileRows, kFloatTileRows   how many rows of sums its registers hold
//   MulAdd(a, b, c)                    a * b + c
//   LoadHalves, LoadBFloats            a vector of 16-bit values, widened
//   LoadShorts                         the same for unsigned integers
//   LookUpBytes(table, indices)        for each byte, one of the 16 that the table repeats
//   StoreHalves, StoreIntegers         a vector narrowed, whose values are in range
//   LaneBits(mask)                     one bit for each lane
//   CodeDots<input bits>               in each lane, the sum over one block of code * input, added
//                                      four bytes or two 16-bit values at a time
//   kByteDots, kByteSumsArePairs       the codes that suit CodeDots<8>, and whether its sums are
//                                      two of 16 bits, each for two of the four bytes

#if SPILLWAY_TARGET_LANES == 16
#include "kernels/cpu/simd/vector/primitives_avx512.h"
#elif SPILLWAY_TARGET_LANES == 8
#include "kernels/cpu/simd/vector/primitives_avx2.h"
#else
#include "kernels/cpu/simd/vector/primitives_portable.h"
#endif
