#include "engine/quantize/verify/probe.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "engine/formats/repacking.h"
#include "engine/memory/layout.h"

namespace spillway {
namespace {

constexpr int kProbeBand = 256;  // outputs whose sums stay in the cache together

// [kProbeRows][inputs] of odd eighths, which every input type holds exactly.
std::vector<float> ProbeInputs(int inputs) {
  std::mt19937 random(inputs);
  std::vector<float> values(static_cast<size_t>(kProbeRows) * inputs);
  for (float& value : values) value = (static_cast<float>(random() % 8) - 3.5F) / 4;
  return values;
}

void ProbeDenseBand(const Matrix& matrix, const float* probes, int first, int count, float* sums) {
  const size_t inputs = InputsOf(matrix);
  const size_t outputs = OutputsOf(matrix);
  std::vector<float> weights(inputs);
  for (int output = first; output < first + count; ++output) {
    DecodeRow(matrix, output, weights.data());
    for (int row = 0; row < kProbeRows; ++row) {
      float sum = 0;
#pragma omp simd simdlen(16) reduction(+ : sum)
      for (size_t input = 0; input < inputs; ++input) {
        sum += weights[input] * probes[row * inputs + input];
      }
      sums[row * outputs + output] = sum;
    }
  }
}

void ProbeQuantizedBand(const QuantizedMatrix& matrix, std::span<const int> groups,
                        const float* probes, int first, int count, float* sums) {
  const size_t outputs = matrix.outputs;
  const uint32_t mask = (1U << matrix.bits) - 1;
  std::array<std::array<float, kProbeBand>, kProbeRows> band = {};
  for (int input = 0; input < matrix.inputs; ++input) {
    const int shift = input * matrix.bits % 32;
    const uint32_t* low = matrix.codes.get() + input * matrix.bits / 32 * outputs + first;
    // Where a code lies in one word, what `high` adds falls outside the mask.
    const uint32_t* high = shift + matrix.bits > 32 ? low + outputs : low;
    const float* scales = &matrix.scales[groups[input] * outputs + first];
    const float* zeros = &matrix.zeros[groups[input] * outputs + first];
    std::array<float, kProbeRows> by = {};
    for (int row = 0; row < kProbeRows; ++row) by[row] = probes[row * matrix.inputs + input];
#pragma omp simd
    for (int i = 0; i < count; ++i) {
      const auto code = static_cast<int>((low[i] >> shift | high[i] << 1 << (31 - shift)) & mask);
      const float weight = (static_cast<float>(code) - zeros[i]) * scales[i];
#pragma GCC unroll 4
      for (int row = 0; row < kProbeRows; ++row) band[row][i] += weight * by[row];
    }
  }
  for (int row = 0; row < kProbeRows; ++row) {
    std::copy_n(band[row].begin(), count, sums + row * outputs + first);
  }
}

double DotOf(std::span<const float> left, std::span<const float> right) {
  double sum = 0;
  for (size_t i = 0; i < left.size(); ++i) sum += double{left[i]} * right[i];
  return sum;
}

}  // namespace

std::vector<float> Probe(const Matrix& matrix, ThreadPool& pool) {
  const int outputs = OutputsOf(matrix);
  const std::vector<float> probes = ProbeInputs(InputsOf(matrix));
  const auto* quantized = std::get_if<QuantizedMatrix>(&matrix);
  const std::vector<int> groups =
      quantized != nullptr ? GroupOfEachInput(*quantized) : std::vector<int>();
  std::vector<float> sums(static_cast<size_t>(kProbeRows) * outputs);
  pool.Run(CeilDiv(outputs, kProbeBand), [&](int band, int /*thread*/) {
    const int first = band * kProbeBand;
    const int count = std::min(kProbeBand, outputs - first);
    if (quantized != nullptr) {
      ProbeQuantizedBand(*quantized, groups, probes.data(), first, count, sums.data());
    } else {
      ProbeDenseBand(matrix, probes.data(), first, count, sums.data());
    }
  });
  return sums;
}

absl::StatusOr<std::vector<float>> ProbeOnDevice(const DeviceMatrix& matrix, Device& device) {
  const std::vector<float> probes = ProbeInputs(matrix.inputs());
  std::vector<std::byte> typed(probes.size() * SizeOf(matrix.input_type()));
  FromFloats(probes.data(), probes.size(), matrix.input_type(), typed.data());
  std::vector<float> sums(static_cast<size_t>(kProbeRows) * matrix.outputs());
  Layout layout;
  const auto input = layout.Add<std::byte>(typed.size());
  const auto output = layout.Add<float>(sums.size());
  const auto workspace = layout.Add<std::byte>(device.MatMulWorkspace(matrix, kProbeRows));
  SPILLWAY_ASSIGN_OR_RETURN(const Buffer memory, device.AllocateBytes(layout.size()));
  std::byte* block = memory.get();
  device.CopyIn(input.In(block), typed.data(), typed.size());
  device.Run(MatMulOp{.rows = kProbeRows,
                      .matrix = &matrix,
                      .input = {input.In(block), matrix.input_type(), matrix.inputs()},
                      .output = {output.In(block), DType::kF32, matrix.outputs()},
                      .workspace = workspace.In(block)});
  device.CopyOut(sums.data(), output.In(block), sums.size() * sizeof(float));
  SPILLWAY_RETURN_IF_ERROR(device.InsertFence()->Wait());
  return sums;
}

double RelativeError(std::span<const float> actual, std::span<const float> expected) {
  double squares = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double difference = double{actual[i]} - expected[i];
    squares += difference * difference;
  }
  return squares == 0 ? 0 : std::sqrt(squares / DotOf(expected, expected));
}

double Cosine(std::span<const float> left, std::span<const float> right) {
  if (std::ranges::equal(left, right)) return 1;
  return DotOf(left, right) / std::sqrt(DotOf(left, left) * DotOf(right, right));
}

}  // namespace spillway
