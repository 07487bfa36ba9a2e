#include "engine/checkpoint/torch/strided_view.h"

#include <algorithm>
#include <cstring>

namespace spillway {

size_t StridedView::SpannedElements() const {
  size_t last = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return last + 1;
}

void StridedView::Gather(const std::byte* origin, size_t element_bytes, size_t count,
                         std::byte* target) const {
  const size_t row_length = shape.back();
  const size_t step = strides.back() * element_bytes;
  for (size_t done = 0; done < count;) {
    size_t offset = 0;
    for (size_t axis = shape.size(), rest = first + done; axis-- > 0; rest /= shape[axis]) {
      offset += rest % shape[axis] * strides[axis];
    }
    const size_t run = std::min(count - done, row_length - (first + done) % row_length);
    for (size_t i = 0; i < run; ++i, ++done) {
      std::memcpy(target + done * element_bytes, origin + offset * element_bytes + i * step,
                  element_bytes);
    }
  }
}

}  // namespace spillway
