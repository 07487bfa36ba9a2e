#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace spillway {

enum class Pool : uint8_t { kWeights, kKv, kScratch, kExperts, kStates };

// Counts the device memory that each pool holds against one limit. Only one thread may change it,
// but any may read it.
class Budget {
 public:
  explicit Budget(size_t limit) : limit_(limit) {}

  [[nodiscard]] size_t limit() const { return limit_; }
  [[nodiscard]] size_t held(Pool pool) const { return held_[static_cast<size_t>(pool)]; }
  [[nodiscard]] size_t spare() const {
    size_t left = limit_;
    for (const auto& bytes : held_) left -= bytes;
    return left;
  }

  [[nodiscard]] bool Take(Pool pool, size_t bytes) {
    if (bytes > spare()) return false;
    held_[static_cast<size_t>(pool)] += bytes;
    return true;
  }
  void Release(Pool pool, size_t bytes) { held_[static_cast<size_t>(pool)] -= bytes; }

 private:
  size_t limit_;
  std::array<std::atomic<size_t>, 5> held_{};
};

}  // namespace spillway
