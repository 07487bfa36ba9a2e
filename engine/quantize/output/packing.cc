#include "engine/quantize/output/packing.h"

#include <algorithm>

#include "base/sizes.h"
#include "base/status.h"
#include "engine/formats/awq/awq_nibbles.h"
#include "engine/formats/repacking.h"

namespace spillway {
namespace {

// Packs each zero point minus `offset` into one bit stream, lowest bit first.
std::vector<uint32_t> PackZeroStream(const QuantizedMatrix& matrix, int offset) {
  const auto bits = static_cast<unsigned>(matrix.bits);
  std::vector<uint32_t> words(matrix.zeros.size() * bits / 32);
  uint32_t* next = words.data();
  uint64_t pending = 0;
  unsigned filled = 0;
  uint32_t all_fields = 0;
  for (const float zero : matrix.zeros) {
    const auto field = static_cast<uint32_t>(static_cast<int>(zero) - offset);
    all_fields |= field;
    pending |= uint64_t{field} << filled;
    filled += bits;
    if (filled < 32) continue;
    *next++ = static_cast<uint32_t>(pending);
    pending >>= 32;
    filled -= 32;
  }
  SPILLWAY_CHECK(all_fields >> bits == 0);
  return words;
}

std::vector<NamedTensor> PackGptqMatrix(const QuantizedMatrix& matrix, int zero_offset) {
  const int64_t groups = matrix.groups();
  const int64_t outputs = matrix.outputs;
  return {{"qweight", TensorOver("I32", {matrix.code_rows(), outputs}, matrix.codes)},
          {"qzeros", TensorHolding("I32", {groups, outputs * matrix.bits / 32},
                                   PackZeroStream(matrix, zero_offset))},
          {"scales", RoundedTensor(DType::kF16, {groups, outputs}, matrix.scales)},
          {"g_idx", TensorHolding("I32", {matrix.inputs}, GroupOfEachInput(matrix))}};
}

// Turns one row of canonical codes into eight rows of qweight.
void SpreadOverEightInputs(const uint32_t* __restrict codes, size_t row_words,
                           uint32_t* __restrict rows) {
  for (size_t column = 0; column < row_words; ++column) {
    NibbleSquare words{};
    for (int nibble = 0; nibble < kNibbles; ++nibble) {
      words[nibble] = codes[column * kNibbles + kAwqOutputs[nibble]];
    }
    TransposeNibbles(words);
    for (int row = 0; row < kNibbles; ++row) rows[row * row_words + column] = words[row];
  }
}

std::vector<NamedTensor> PackAwqMatrix(const QuantizedMatrix& matrix, BufferPool* pool) {
  SPILLWAY_CHECK(!HasScatteredGroups(matrix));
  const int64_t groups = matrix.groups();
  const int64_t outputs = matrix.outputs;
  const int64_t row_words = outputs / kNibbles;
  const int64_t count = matrix.code_rows() * outputs;
  const std::shared_ptr<uint32_t> codes = NewWords(pool, count);
  for (int64_t first = 0; first < count; first += outputs) {
    SpreadOverEightInputs(matrix.codes.get() + first, row_words, codes.get() + first);
  }
  std::vector<uint32_t> zeros = PackZeroStream(matrix, 0);
  for (uint32_t& word : zeros) {
    const uint32_t in_order = std::exchange(word, 0);
    for (int nibble = 0; nibble < kNibbles; ++nibble) {
      word |= (in_order >> (4 * kAwqOutputs[nibble]) & 0xF) << (4 * nibble);
    }
  }
  return {{"qweight", TensorOver("I32", {matrix.inputs, row_words}, codes)},
          {"qzeros", TensorHolding("I32", {groups, row_words}, std::move(zeros))},
          {"scales", RoundedTensor(DType::kF16, {groups, outputs}, matrix.scales)}};
}

}  // namespace

std::vector<NamedTensor> PackMatrix(const QuantizedMatrix& matrix, Precision precision,
                                    const OutputFormat& format, BufferPool* pool) {
  SPILLWAY_CHECK(matrix.bits == precision.bits && matrix.axis == GroupAxis::kInputs);
  SPILLWAY_CHECK(FitPrecision(format.layout, matrix.outputs, matrix.inputs, precision) ==
                 precision);
  if (format.layout == OutputLayout::kHqq) {
    return PackHqqMatrix(matrix, precision, RulesOf(format).scale_type, pool);
  }
  SPILLWAY_CHECK(std::min(matrix.group_size, matrix.inputs) ==
                 std::min(GroupSpan(precision, matrix.inputs), matrix.inputs));
  if (format.layout == OutputLayout::kAwqGemm) return PackAwqMatrix(matrix, pool);
  return PackGptqMatrix(matrix, format.layout == OutputLayout::kGptq ? 1 : 0);
}

bool HasScatteredGroups(const QuantizedMatrix& matrix) {
  return !matrix.input_order.empty() && !std::ranges::is_sorted(GroupOfEachInput(matrix));
}

const char* TorchNameOf(DType dtype) {
  if (dtype == DType::kF32) return "float32";
  return dtype == DType::kF16 ? "float16" : "bfloat16";
}

Tensor TensorOver(std::string type, TensorShape shape, std::shared_ptr<const void> data) {
  size_t bytes = ElementBytes(type).value();
  for (const int64_t size : shape) bytes *= size;
  return {.type = std::move(type),
          .shape = std::move(shape),
          .data = std::static_pointer_cast<const std::byte>(std::move(data)),
          .bytes = bytes};
}

Tensor RoundedTensor(DType dtype, TensorShape shape, std::span<const float> values) {
  const auto words =
      AllocateShared<uint32_t>(CeilDiv(values.size() * SizeOf(dtype), sizeof(uint32_t)));
  FromFloats(values.data(), values.size(), dtype, words.get());
  const char* type = dtype == DType::kF32 ? "F32" : (dtype == DType::kF16 ? "F16" : "BF16");
  return TensorOver(type, std::move(shape), words);
}

}  // namespace spillway
