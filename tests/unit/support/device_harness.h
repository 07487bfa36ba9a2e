#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "kernels/api/device.h"

namespace spillway {

// Where an op's output lies: `padding` unused columns come before each row.
struct OutputRowsLayout {
  DType dtype = DType::kF32;
  int padding = 0;
};

enum class Launch : uint8_t { kOnce, kTwice, kRecorded };

// Owns the device memory of one test case. Every buffer has its exact size, so that sanitizers
// see overruns, and an empty one is null. A failed call of the device throws.
class Harness {
 public:
  explicit Harness(Device& device) : device_(device) {}

  template <typename T>
  T* Put(const std::vector<T>& values) {
    return static_cast<T*>(PutBytes(values.data(), values.size() * sizeof(T)));
  }
  void* Put(const std::vector<float>& values, DType dtype);
  const DeviceMatrix* Put(const Matrix& matrix, const UploadOptions& options);
  // In staging memory.
  template <typename T>
  T* Staged(const std::vector<T>& values) {
    return static_cast<T*>(StageBytes(values.data(), values.size() * sizeof(T)));
  }

  // Memory that reads as NaN in every type.
  void* Poisoned(size_t bytes);
  template <typename T>
  T* Poisoned(size_t count) {
    return static_cast<T*>(Poisoned(count * sizeof(T)));
  }
  // Poisoned, except where `initial` gives [rows][width] values.
  Rows Output(int rows, int width, OutputRowsLayout layout, const std::vector<float>& initial = {});

  // With kRecorded, `before_launch` runs between recording and launching.
  void Queue(
      Launch launch, const std::function<void()>& queue_ops,
      const std::function<void()>& before_launch = [] {});
  void Write(void* target, const void* source, size_t bytes);

  template <typename T>
  std::vector<T> Get(const T* source, size_t count) {
    std::vector<T> values(count);
    Read(values.data(), source, count * sizeof(T));
    return values;
  }
  std::vector<float> Get(const void* source, size_t count, DType dtype);
  // The [rows][width] values of an Output. Fails the test if its padding was written.
  std::vector<float> Get(const Rows& output, int rows, int width);

 private:
  void* PutBytes(const void* source, size_t bytes);
  void* StageBytes(const void* source, size_t bytes);
  void Read(void* target, const void* source, size_t bytes);

  Device& device_;
  std::vector<Buffer> buffers_;
  std::vector<std::unique_ptr<DeviceMatrix>> matrices_;
  std::vector<std::unique_ptr<Graph>> graphs_;
};

// The largest relative error of rounding to a type.
double Roundoff(DType dtype);

// Value i, stored as `dtype`, may differ by tolerance(i) and its rounding. NaN matches only NaN.
void ExpectClose(std::span<const float> actual, std::span<const float> expected, int width,
                 DType dtype, const std::function<double(size_t)>& tolerance);

}  // namespace spillway
