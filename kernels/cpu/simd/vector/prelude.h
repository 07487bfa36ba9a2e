#pragma once

// Everything from outside simd/ that the kernels use. A target includes this before it widens the
// instruction set, so these headers' inline functions, of which the linker keeps any one copy,
// still run on every processor. The kernels themselves live in the namespace SPILLWAY_TARGET.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>
#include <span>
#include <type_traits>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "kernels/cpu/kernel_set.h"

#define SPILLWAY_PRAGMA(text) _Pragma(#text)

#if defined(__clang__)
#define SPILLWAY_BEGIN_TARGET(features) \
  SPILLWAY_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define SPILLWAY_END_TARGET SPILLWAY_PRAGMA(clang attribute pop)
#else
#define SPILLWAY_BEGIN_TARGET(features) \
  SPILLWAY_PRAGMA(GCC push_options) SPILLWAY_PRAGMA(GCC target(features))
#define SPILLWAY_END_TARGET SPILLWAY_PRAGMA(GCC pop_options)
#endif

// For loops over arrays that must stay in registers.
#define SPILLWAY_UNROLL SPILLWAY_PRAGMA(GCC unroll 16)
