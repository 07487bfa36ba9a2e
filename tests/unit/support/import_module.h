#pragma once

#include "tests/unit/support/naive_packer.h"

namespace spillway {

// Imports the module "m", with `settings` as config.json's quantization_config. It is an error for
// a tensor to be left unused.
absl::StatusOr<Matrix> Import(const RawTensors& raw, const PlainQuantized& size,
                              const JsonMembers& settings, size_t misalignment = 0);

inline int Between(std::mt19937& random, int least, int most) {
  return least + static_cast<int>(random() % (most - least + 1));
}

}  // namespace spillway
