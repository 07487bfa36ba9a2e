#pragma once

#include <cstdint>

namespace spillway {

// For ids and seeds, not for secrets. Safe on any thread.
uint64_t RandomBits();

}  // namespace spillway
