#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace spillway {

// Elements that do not lie in row-major order. No size is 0.
struct StridedView {
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // in elements
  size_t first = 0;              // how many elements to skip, in row-major order

  // From the element at the origin to the last one, inclusive.
  [[nodiscard]] size_t SpannedElements() const;
  // Copies `count` elements into row-major order.
  void Gather(const std::byte* origin, size_t element_bytes, size_t count, std::byte* target) const;
};

}  // namespace spillway
