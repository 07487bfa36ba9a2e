#pragma once

#include <cstddef>

#include "base/sizes.h"

namespace spillway {

// The offset of an array in a block whose address is not known yet.
template <typename T>
struct Placed {
  size_t offset = 0;

  [[nodiscard]] T* In(std::byte* block) const { return reinterpret_cast<T*>(block + offset); }
};

// Lays arrays end to end, so that a step knows its size before it has any memory.
class Layout {
 public:
  explicit Layout(size_t start = 0) : size_(start) {}

  template <typename T>
  Placed<T> Add(size_t count) {
    const size_t offset = RoundUp(size_, kAlignment);
    size_ = offset + count * sizeof(T);
    return {offset};
  }

  [[nodiscard]] size_t size() const { return RoundUp(size_, kAlignment); }

 private:
  static constexpr size_t kAlignment = 256;
  size_t size_;
};

}  // namespace spillway
