#include "tests/unit/support/device_harness.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>

namespace spillway {
namespace {

void ThrowIfFailed(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T ValueOrThrow(absl::StatusOr<T> result) {
  ThrowIfFailed(result.status());
  return *std::move(result);
}

}  // namespace

void* Harness::PutBytes(const void* source, size_t bytes) {
  if (bytes == 0) return nullptr;
  return buffers_.emplace_back(ValueOrThrow(device_.UploadBytes(source, bytes))).get();
}

void* Harness::Put(const std::vector<float>& values, DType dtype) {
  std::vector<std::byte> bytes(values.size() * SizeOf(dtype));
  FromFloats(values.data(), values.size(), dtype, bytes.data());
  return Put(bytes);
}

const DeviceMatrix* Harness::Put(const Matrix& matrix, const UploadOptions& options) {
  return matrices_.emplace_back(ValueOrThrow(device_.Upload(matrix, options))).get();
}

void* Harness::Poisoned(size_t bytes) { return Put(std::vector<uint8_t>(bytes, 0xFF)); }

Rows Harness::Output(int rows, int width, OutputRowsLayout layout,
                     const std::vector<float>& initial) {
  const size_t stride = width + layout.padding;
  std::vector<float> values(rows * stride, std::numeric_limits<float>::quiet_NaN());
  for (size_t i = 0; i < initial.size(); ++i) {
    values[i / width * stride + layout.padding + i % width] = initial[i];
  }
  auto* start = static_cast<std::byte*>(Put(values, layout.dtype));
  return {start + layout.padding * SizeOf(layout.dtype), layout.dtype, static_cast<int>(stride)};
}

void Harness::Queue(Launch launch, const std::function<void()>& queue_ops,
                    const std::function<void()>& before_launch) {
  std::unique_ptr<Graph> graph = launch == Launch::kRecorded ? device_.Record(queue_ops) : nullptr;
  before_launch();
  if (graph != nullptr) {
    graphs_.emplace_back(std::move(graph))->Launch();
    return;
  }
  queue_ops();
  if (launch == Launch::kTwice) queue_ops();
}

void* Harness::StageBytes(const void* source, size_t bytes) {
  const Buffer& staging = buffers_.emplace_back(ValueOrThrow(device_.AllocateStaging(bytes)));
  return std::memcpy(staging.get(), source, bytes);
}

void Harness::Write(void* target, const void* source, size_t bytes) {
  device_.CopyIn(target, StageBytes(source, bytes), bytes);
}

void Harness::Read(void* target, const void* source, size_t bytes) {
  const Buffer staging = ValueOrThrow(device_.AllocateStaging(bytes));
  device_.CopyOut(staging.get(), source, bytes);
  ThrowIfFailed(device_.InsertFence()->Wait());
  std::memcpy(target, staging.get(), bytes);
}

std::vector<float> Harness::Get(const void* source, size_t count, DType dtype) {
  const auto bytes = Get(static_cast<const std::byte*>(source), count * SizeOf(dtype));
  std::vector<float> values(count);
  ToFloats(dtype, bytes.data(), count, values.data());
  return values;
}

std::vector<float> Harness::Get(const Rows& output, int rows, int width) {
  const int padding = output.stride - width;
  const std::vector<float> padded =
      Get(static_cast<const std::byte*>(output.data) - padding * SizeOf(output.dtype),
          static_cast<size_t>(rows) * output.stride, output.dtype);
  std::vector<float> values;
  bool padding_is_untouched = true;
  for (auto row = padded.begin(); row != padded.end(); row += output.stride) {
    padding_is_untouched &= std::all_of(row, row + padding, [](float x) { return std::isnan(x); });
    values.insert(values.end(), row + padding, row + output.stride);
  }
  EXPECT_TRUE(padding_is_untouched);
  return values;
}

double Roundoff(DType dtype) {
  if (dtype == DType::kF32) return 0x1p-24;
  return dtype == DType::kF16 ? 0x1p-11 : 0x1p-8;
}

void ExpectClose(std::span<const float> actual, std::span<const float> expected, int width,
                 DType dtype, const std::function<double(size_t)>& tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  const double subnormal_step = dtype == DType::kF16 ? 0x1p-24 : 0;
  size_t wrong = 0;
  std::string examples;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(actual[i]) && std::isnan(expected[i])) continue;
    // Two values that are almost equal may round to neighbours.
    const double allowed =
        tolerance(i) + 2 * Roundoff(dtype) * std::abs(expected[i]) + subnormal_step;
    if (std::abs(double{actual[i]} - expected[i]) <= allowed) continue;
    if (++wrong > 4) continue;
    examples += fmt::format("\n  row {} column {} is {}, not {} within {:.3g}", i / width,
                            i % width, actual[i], expected[i], allowed);
  }
  if (wrong > 0) ADD_FAILURE() << wrong << " of " << actual.size() << " are wrong:" << examples;
}

}  // namespace spillway
