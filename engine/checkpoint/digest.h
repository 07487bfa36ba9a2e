#pragma once

#include <cstdint>
#include <string_view>

#include "engine/checkpoint/tensor.h"

namespace spillway {

// A 64-bit hash that is the same in every run and build. It resists accidents, not adversaries.
class Digest {
 public:
  void Add(uint64_t number) {
    value_ = (value_ ^ number) * 0x9E3779B97F4A7C15;
    value_ ^= value_ >> 32;
  }
  void AddBytes(std::string_view bytes);

  [[nodiscard]] uint64_t value() const { return value_; }

 private:
  uint64_t value_ = 1;
};

// Hashes the headers, and each file's stamp and a few samples of its data. The samples distinguish
// models from archives and container images, which give all files the same time.
absl::StatusOr<Digest> DigestCheckpoint(const TensorMap& tensors);

}  // namespace spillway
