#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/api/device.h"
#include "kernels/api/solver/plane.h"

namespace spillway {

// Calibration statistics of one input x: the sums of x x^T and of |x|, kept on the device.
class InputStatistics {
 public:
  struct Sums {
    Plane hessian;                  // of x x^T, on the device; good until the statistics change
    std::vector<float> squares;     // its diagonal
    std::vector<float> magnitudes;  // of |x|
  };

  static absl::StatusOr<InputStatistics> Create(Device& device, int width);

  // Queues the update. `input` is device memory of any type, with a stride of width().
  void Add(const Rows& input, int rows);
  // Updates the sums as if every input so far had been divided by `divisors`.
  absl::Status DivideInputs(std::span<const float> divisors);

  // Waits for the queue. Fails if an input was not finite.
  [[nodiscard]] absl::StatusOr<Sums> Read() const;

  [[nodiscard]] int width() const { return width_; }
  [[nodiscard]] int64_t tokens() const { return tokens_; }

 private:
  [[nodiscard]] float* magnitudes() const { return sums_.at(width_); }
  [[nodiscard]] float* spare_row() const { return sums_.at(width_ + 1); }

  Device* device_ = nullptr;
  int width_ = 0;
  int64_t tokens_ = 0;
  Buffer memory_;
  Plane sums_;  // the Hessian, of which Add keeps only the lower triangle, and two more rows
};

}  // namespace spillway
