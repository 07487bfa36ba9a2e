#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <set>
#include <span>
#include <vector>

#include "kernels/api/device.h"

namespace spillway {

inline constexpr size_t kExtent = 1024;

// Memory that another process sometimes takes. What is unmapped loses its contents.
class FlakyRange final : public AddressRange {
 public:
  FlakyRange(size_t bytes, unsigned seed) : memory_(bytes), random_(seed) {}

  [[nodiscard]] std::byte* base() const override { return memory_.data(); }
  [[nodiscard]] size_t mapped_bytes() const { return mapped_.size() * kExtent; }

  bool Map(size_t offset, size_t bytes) override {
    EXPECT_LE(offset + bytes, memory_.size());
    if (random_() % 16 == 0) return false;
    EXPECT_TRUE(mapped_.insert(offset).second);
    return true;
  }
  void Unmap(size_t offset, size_t bytes) override {
    EXPECT_EQ(mapped_.erase(offset), 1U);
    std::memset(base() + offset, 0xFF, bytes);
  }

 private:
  mutable std::vector<std::byte> memory_;
  std::set<size_t> mapped_;
  std::mt19937 random_;
};

// A checksum that stands for what a model would write in a page or a state after these tokens.
inline uint64_t ChecksumOf(std::span<const int32_t> tokens) {
  uint64_t hash = 1;
  for (const int32_t token : tokens) hash = (hash + token + 1) * 0x9e3779b97f4a7c15 >> 1;
  return hash;
}

}  // namespace spillway
