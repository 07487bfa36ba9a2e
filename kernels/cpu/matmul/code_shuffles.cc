#include "kernels/cpu/matmul/code_shuffles.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace spillway {
namespace {

// Every supported processor has vectors of this size.
using FourWords = uint32_t __attribute__((vector_size(16)));
using SixteenBytes = uint8_t __attribute__((vector_size(16)));
using ByteSquare = std::array<SixteenBytes, 16>;

template <typename Words>
Words ReadWords(const uint32_t* source) {
  Words words;
  std::memcpy(&words, source, sizeof(words));
  return words;
}

// Where one input's codes lie.
struct CodeField {
  const uint32_t* row;
  int shift;
  int target_shift;
};

template <typename Words>
void GatherWords(const QuantizedMatrix& matrix, std::span<const CodeField> fields, uint32_t bias,
                 int output, uint32_t* target) {
  const uint32_t mask = (1U << matrix.bits) - 1;
  Words words = Words{} + bias;
  for (const CodeField& field : fields) {
    Words codes = ReadWords<Words>(field.row + output) >> field.shift;
    if (field.shift + matrix.bits > 32) {
      codes |= ReadWords<Words>(field.row + matrix.outputs + output) << (32 - field.shift);
    }
    words += (codes & mask) << field.target_shift;
  }
  std::memcpy(target + output, &words, sizeof(words));
}

// Moves eight adjacent codes of less than 4 bits apart, halving their runs three times.
void SpreadWords(const QuantizedMatrix& matrix, const CodeField& first, uint32_t bias, int output,
                 uint32_t* target) {
  const int bits = matrix.bits;
  FourWords codes = ReadWords<FourWords>(first.row + output) >> first.shift;
  if (first.shift + 8 * bits > 32) {
    codes |= ReadWords<FourWords>(first.row + matrix.outputs + output) << (32 - first.shift);
  }
  const auto halve = [&](int count, uint32_t starts) {
    const uint32_t mask = ((1U << count * bits) - 1) * starts;
    codes = (codes & mask) | (codes >> count * bits & mask) << 4 * count;
  };
  halve(4, 0x00000001);
  halve(2, 0x00010001);
  halve(1, 0x01010101);
  codes += bias;
  std::memcpy(target + output, &codes, sizeof(codes));
}

bool IsAlignedRun(std::span<const int32_t> inputs, int count) {
  return std::ssize(inputs) == count && inputs[0] % count == 0 &&
         std::ranges::adjacent_find(inputs, [](int a, int b) { return b != a + 1; }) ==
             inputs.end();
}

// Four of these in a row transpose the square.
[[gnu::always_inline]] inline ByteSquare InterleaveHalves(const ByteSquare& square) {
  ByteSquare result;
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) {
    result[2 * i] = __builtin_shufflevector(square[i], square[i + 8], 0, 16, 1, 17, 2, 18, 3, 19, 4,
                                            20, 5, 21, 6, 22, 7, 23);
    result[2 * i + 1] = __builtin_shufflevector(square[i], square[i + 8], 8, 24, 9, 25, 10, 26, 11,
                                                27, 12, 28, 13, 29, 14, 30, 15, 31);
  }
  return result;
}

// Writes sixteen lanes. A byte of a lane joins the codes of two outputs that are 8 apart, so once
// those are paired, the rest is a transposition of bytes.
void InterleaveNibbles(const uint32_t* rows, size_t stride, std::byte* target) {
  constexpr uint32_t kLow = 0x0F0F0F0F;
  ByteSquare square;
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) {
    const int word = i / 2;
    const uint32_t* source = rows + (word / 2 * 2 + i % 2) * stride + word % 2 * 16;
    const auto near = ReadWords<FourWords>(source);
    const auto far = ReadWords<FourWords>(source + 8);
    const int byte = word * 4 + i % 2;
    square[byte] = __builtin_bit_cast(SixteenBytes, (near & kLow) | (far & kLow) << 4);
    square[byte + 2] = __builtin_bit_cast(SixteenBytes, (near >> 4 & kLow) | (far & ~kLow));
  }
  square = InterleaveHalves(InterleaveHalves(InterleaveHalves(InterleaveHalves(square))));
  std::memcpy(target, &square, sizeof(square));
}

void InterleaveBytes(const uint32_t* rows, size_t stride, std::byte* target) {
  for (int lane = 0; lane < 32; lane += 2) {
    const uint32_t* source = rows + lane / 2 % 2 * stride + lane / 4;
    const FourWords near = {source[0], source[2 * stride], source[16], source[2 * stride + 16]};
    const FourWords far = {source[8], source[2 * stride + 8], source[24], source[2 * stride + 24]};
    const auto spread = [](FourWords pairs) { return (pairs & 0xFF) | (pairs & 0xFF00) << 8; };
    const std::array<FourWords, 2> lanes = {spread(near) | spread(far) << 8,
                                            spread(near >> 16) | spread(far >> 16) << 8};
    std::memcpy(target + lane * sizeof(FourWords), &lanes, sizeof(lanes));
  }
}

}  // namespace

const uint32_t* GatherCodeRow(const QuantizedMatrix& matrix, std::span<const int32_t> inputs,
                              int bits, uint32_t* scratch) {
  std::array<CodeField, 8> fields;
  size_t count = 0;
  const int field_bits = std::max(bits, 4);
  uint32_t bias = MiddleCodes(bits);
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (inputs[i] < 0) continue;
    const int bit = inputs[i] * matrix.bits;
    fields[count++] = {matrix.codes.get() + static_cast<size_t>(bit / 32) * matrix.outputs,
                       bit % 32, i * field_bits};
    bias -= 1U << (matrix.bits - 1) << (i * field_bits);
  }
  const bool is_run = IsAlignedRun(inputs, 32 / field_bits);
  if (is_run && matrix.bits == field_bits) return fields[0].row;
  int n = 0;
  if (is_run && field_bits == 4) {
    // These are copied so that the compiler knows that no store changes them.
    const QuantizedMatrix shape = {matrix.outputs, matrix.inputs, matrix.bits};
    const CodeField first = fields[0];
    for (; n + 4 <= shape.outputs; n += 4) SpreadWords(shape, first, bias, n, scratch);
  }
  const std::span used(fields.data(), count);
  for (; n + 4 <= matrix.outputs; n += 4) GatherWords<FourWords>(matrix, used, bias, n, scratch);
  for (; n < matrix.outputs; ++n) GatherWords<uint32_t>(matrix, used, bias, n, scratch);
  return scratch;
}

void FoldPieces(std::span<const uint32_t> pieces, int bits, std::byte* target) {
  const size_t size = pieces.size() / 4;
  for (size_t i = 0; i < size; i += 4) {
    const auto piece = [&](int index) { return ReadWords<FourWords>(&pieces[index * size + i]); };
    for (int index = 0; index < bits; ++index) {
      const FourWords words = bits == 1   ? piece(0) | piece(1) << 1 | piece(2) << 2 | piece(3) << 3
                              : bits == 2 ? piece(2 * index) | piece(2 * index + 1) << 2
                                          : piece(index) | (piece(3) >> index & 0x11111111) << 3;
      std::memcpy(target + (index * size + i) * sizeof(uint32_t), &words, sizeof(words));
    }
  }
}

void InterleavePiece(const uint32_t* rows, size_t stride, int field_bits, std::byte* target) {
  if (field_bits == 8) return InterleaveBytes(rows, stride, target);
  InterleaveNibbles(rows, stride, target);
  InterleaveNibbles(rows + 4, stride, target + kPieceBytes / 2);
}

}  // namespace spillway
