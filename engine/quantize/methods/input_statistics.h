#pragma once

#include <cstdint>
#include <span>

#include "kernels/api/device.h"

namespace spillway {

// What calibration has seen of one input: the sums of x x^T and of |x|, kept on the device.
class InputStatistics {
 public:
  static absl::StatusOr<InputStatistics> Create(Device& device, int width);

  // Queued. `input` is device memory of any type, with a stride of width().
  void Add(const Rows& input, int rows);
  // As if every input so far had been divided by these.
  absl::Status DivideInputs(std::span<const float> divisors);

  [[nodiscard]] int width() const { return width_; }
  [[nodiscard]] int64_t tokens() const { return tokens_; }

 private:
  int width_ = 0;
  int64_t tokens_ = 0;
};

}  // namespace spillway
