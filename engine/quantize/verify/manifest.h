#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "engine/checkpoint/digest.h"

namespace spillway {

// Digests of everything that was written, against which the files are verified.
struct Manifest {
  struct Packed {
    int bits = 0;
    uint64_t probe_digest = 0;
  };

  std::map<std::string, Packed> packed;     // by module
  std::map<std::string, uint64_t> tensors;  // the digests of all others
};

inline uint64_t DigestOf(std::span<const float> values) {
  Digest digest;
  digest.AddBytes({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  return digest.value();
}

inline uint64_t DigestOf(const Tensor& tensor) {
  Digest digest;
  digest.AddBytes(tensor.type);
  for (const int64_t size : tensor.shape) digest.Add(size);
  digest.AddBytes({static_cast<const char*>(tensor.Aligned().get()), tensor.bytes});
  return digest.value();
}

}  // namespace spillway
