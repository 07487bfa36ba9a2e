#pragma once

#include <span>

#include "kernels/api/kv_format.h"

namespace spillway {

// Compares runs of whole blocks, whose values differed by at most `tolerance` before rounding.
void ExpectSameCache(std::span<const uint16_t> actual, std::span<const uint16_t> expected,
                     KvFormat format, int head_dim, double tolerance);

}  // namespace spillway
