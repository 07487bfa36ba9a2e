#pragma once

// What each instruction set does in its own way:
//   kIntegerTileRows, kFloatTileRows   how many rows of sums its registers hold
//   MulAdd(a, b, c)                    a * b + c
//   LoadHalves, LoadBFloats            a vector of 16-bit values, widened
//   StoreHalves, StoreIntegers         a vector narrowed, whose values are in range
//   LaneBits(mask)                     one bit for each lane
//   CodeDots<input bits>               in each lane, the sum over one block of code * input, added
//                                      four bytes or two 16-bit values at a time

#if SPILLWAY_TARGET_LANES == 16
#include "kernels/cpu/simd/vector/primitives_avx512.h"
#elif SPILLWAY_TARGET_LANES == 8
#include "kernels/cpu/simd/vector/primitives_avx2.h"
#else
#include "kernels/cpu/simd/vector/primitives_portable.h"
#endif
