#include "engine/formats/scaled/scaled_codes.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <limits>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "engine/formats/scaled/half_scales.h"
#include "kernels/api/blocks/block_math.h"

namespace spillway {
namespace {

constexpr float kE4M3Unit = 256;  // block formats count an FP8 number as 1/256 of itself
constexpr uint8_t kE4M3Nan = 0x7F;
constexpr uint8_t kE8M0Nan = 0xFF;

std::span<const uint8_t> BytesIn(const Tensor& tensor) {
  return {reinterpret_cast<const uint8_t*>(tensor.data.get()), tensor.bytes};
}

int CodeBits(CodeKind kind) { return kind <= CodeKind::kE4M3 ? 8 : 4; }

float NumberInByte(uint8_t byte, bool is_e4m3) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  if (is_e4m3) return (byte & kE4M3Nan) == kE4M3Nan ? kNan : SmallFloat<4, 3>(byte);
  return byte == kE8M0Nan ? kNan : E8M0Value(byte);
}

absl::StatusOr<std::vector<float>> ReadScaleTensor(const ScaledCodes& stored) {
  if (!stored.scales) return std::vector{1.0F};
  BufferPool* pool = stored.slot.buffers.get();
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor tensor, stored.scales->CopiedInto(pool));
  if (tensor.FloatType()) return tensor.Floats();
  const std::span<const uint8_t> bytes = BytesIn(tensor);
  std::vector<float> scales(bytes.size());
  if (!stored.nested) {
    const bool is_e4m3 = tensor.type == "F8_E4M3";
    for (size_t i = 0; i < bytes.size(); ++i) scales[i] = NumberInByte(bytes[i], is_e4m3);
    return scales;
  }
  const NestedScales& nested = *stored.nested;
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor table, nested.table.CopiedInto(pool));
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor outer, nested.scales.CopiedInto(pool));
  const std::vector<float> values = table.Floats();
  size_t i = 0;
  for (const float scale : outer.Floats()) {
    for (const size_t end = std::min(bytes.size(), i + nested.block); i < end; ++i) {
      scales[i] = values[bytes[i]] * scale + nested.offset;
    }
  }
  return scales;
}

// What the values of CodeValue are multiplied by.
absl::StatusOr<std::vector<float>> ReadCodeScales(const ScaledCodes& stored) {
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<float> scales, ReadScaleTensor(stored));
  const float factor = stored.factor * (stored.kind == CodeKind::kE4M3 ? kE4M3Unit : 1);
  for (float& scale : scales) scale *= factor;
  SPILLWAY_RETURN_IF_ERROR(CheckScalesAreFinite(scales, stored.slot.module));
  return scales;
}

// The kernels would read the code of NaN as 480.
absl::StatusOr<Tensor> ReadCheckedCodes(const ScaledCodes& stored) {
  SPILLWAY_ASSIGN_OR_RETURN(Tensor codes, stored.codes.CopiedInto(stored.slot.buffers.get()));
  if (stored.kind != CodeKind::kE4M3) return codes;
  uint8_t largest = 0;
  for (const uint8_t code : BytesIn(codes)) {
    const uint8_t size = code & kE4M3Nan;
    largest = size > largest ? size : largest;
  }
  if (largest != kE4M3Nan) return codes;
  return InvalidArgument("{} has a weight that is NaN; download or quantize it again",
                         stored.slot.module);
}

// Writes `count` codes from number `first` on. At 4 bits, both are even.
void UnpackScaledCodes(CodeKind kind, const uint8_t* __restrict bytes, size_t first, size_t count,
                       uint8_t* __restrict codes) {
  if (kind == CodeKind::kE4M3) {
    std::memcpy(codes, bytes + first, count);
  } else if (kind == CodeKind::kInteger) {
    for (size_t i = 0; i < count; ++i) codes[i] = bytes[first + i] ^ 0x80;
  } else if (kind == CodeKind::kE2M1) {
    for (size_t i = 0; i < count / 2; ++i) {
      codes[2 * i] = bytes[first / 2 + i] & 15;
      codes[2 * i + 1] = bytes[first / 2 + i] >> 4;
    }
  } else {
    for (size_t i = 0; i < count / 2; ++i) {
      codes[2 * i] = bytes[first / 2 + i] >> 4;
      codes[2 * i + 1] = bytes[first / 2 + i] & 15;
    }
  }
}

// `write_scales` fills in the scales of an output's row.
absl::StatusOr<Matrix> ReadScaledBlocks(const ScaledCodes& stored, const BlockEncoding& encoding,
                                        std::function<void(size_t, BlockRow&)> write_scales) {
  SPILLWAY_ASSIGN_OR_RETURN(Tensor codes, ReadCheckedCodes(stored));
  const size_t inputs = stored.slot.inputs;
  auto read_row = [kind = stored.kind, inputs, codes = std::move(codes),
                   write_scales = std::move(write_scales)](int output, BlockRow& row) {
    UnpackScaledCodes(kind, BytesIn(codes).data(), output * inputs, inputs, row.codes.data());
    write_scales(output, row);
  };
  return Matrix(
      BlockMatrix{stored.slot.outputs, stored.slot.inputs, encoding, std::move(read_row)});
}

absl::StatusOr<Matrix> ReadWithHalfScales(const ScaledCodes& stored,
                                          const BlockEncoding& encoding) {
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<float> scales, ReadCodeScales(stored));
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<uint16_t> halves,
                            ToHalfScales(scales, stored.slot.module, stored.slot.of_expert));
  auto write_scales = [halves = std::make_shared<const std::vector<uint16_t>>(std::move(halves)),
                       grid = stored.grid, inputs = stored.slot.inputs,
                       size = encoding.group_inputs](size_t output, BlockRow& row) {
    for (int group = 0; group * size < inputs; ++group) {
      row.scales[group] = (*halves)[grid.Index(output, group * size, inputs)];
    }
  };
  return ReadScaledBlocks(stored, encoding, std::move(write_scales));
}

// NVFP4 and MXFP4 keep the file's bytes as their scales.
absl::StatusOr<Matrix> ReadWithByteScales(const ScaledCodes& stored,
                                          const BlockEncoding& encoding) {
  SPILLWAY_ASSIGN_OR_RETURN(Tensor scales, stored.scales->CopiedInto(stored.slot.buffers.get()));
  uint8_t largest = 0;
  for (const uint8_t field : BytesIn(scales)) largest = field > largest ? field : largest;
  if (largest >= (encoding.has_super_scales() ? kE4M3Nan : kE8M0Nan)) {
    return InvalidArgument("{} has a scale that is NaN or negative; download or quantize it again",
                           stored.slot.module);
  }
  const int inputs = stored.slot.inputs;
  auto write_scales =
      [scales = std::move(scales), groups = CeilDiv(inputs, int{encoding.group_inputs}),
       supers = encoding.has_super_scales() ? CeilDiv(inputs, kSuperInputs) : 0,
       super = FloatToHalf(stored.factor * kE4M3Unit)](size_t output, BlockRow& row) {
        std::copy_n(&BytesIn(scales)[output * groups], groups, row.scales.data());
        std::fill_n(row.super_scales.data(), supers, super);
      };
  return ReadScaledBlocks(stored, encoding, std::move(write_scales));
}

// The result is bfloat16, which has the range of any scale.
absl::StatusOr<Matrix> ReadWidened(const ScaledCodes& stored) {
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<float> scales, ReadCodeScales(stored));
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor tensor, ReadCheckedCodes(stored));
  const int bits = CodeBits(stored.kind);
  std::array<float, 256> values = {};
  for (int code = 0; code < 1 << bits; ++code) {
    values[code] = CodeValue({stored.kind, static_cast<uint8_t>(bits)}, CodebookOf(stored.kind),
                             /*grids=*/nullptr, code, 0);
  }
  const size_t outputs = stored.slot.outputs;
  const size_t inputs = stored.slot.inputs;
  std::vector<uint8_t> codes(tensor.bytes * 8 / bits);
  UnpackScaledCodes(stored.kind, BytesIn(tensor).data(), 0, codes.size(), codes.data());
  const std::shared_ptr<uint16_t> weights = AllocateShared<uint16_t>(outputs * inputs);
  for (size_t output = 0, i = 0; output < outputs; ++output) {
    for (size_t input = 0; input < inputs; ++input, ++i) {
      weights.get()[i] =
          FloatToBFloat(values[codes[i]] * scales[stored.grid.Index(output, input, inputs)]);
    }
  }
  return Matrix(DenseMatrix{stored.slot.outputs, stored.slot.inputs, DType::kBF16, weights});
}

std::optional<BlockEncoding> EncodingOfScaledCodes(const ScaledCodes& stored) {
  const int inputs = stored.slot.inputs;
  const ScaleGrid& grid = stored.grid;
  const int size = grid.block_inputs;
  if (stored.kind == CodeKind::kE2M1) {
    const bool is_e4m3 = stored.scales->type == "F8_E4M3";
    // The kernels need at least two such scales in a strip.
    if (inputs % 8 != 0 || size < (is_e4m3 ? 16 : 32) || kSuperInputs / 2 % size != 0) {
      return std::nullopt;
    }
    return BlockEncoding{stored.kind, 4, static_cast<uint8_t>(size),
                         is_e4m3 ? ScaleKind::kE4M3 : ScaleKind::kE8M0, 8};
  }
  // A flat block may start anywhere that a row's remainder puts it.
  const int group = HalfScaleGroup(grid.flat ? std::gcd(size, inputs) : size, inputs);
  if (group == 0) return std::nullopt;
  return BlockEncoding{stored.kind, static_cast<uint8_t>(CodeBits(stored.kind)),
                       static_cast<uint8_t>(group)};
}

// Reading many scales would make opening a model slow, so those are checked with the codes.
absl::StatusOr<bool> ScalesMayFit(const ScaledCodes& stored, const BlockEncoding& encoding) {
  constexpr size_t kFewScales = 1 << 14;
  if (encoding.scales != ScaleKind::kHalf) {
    const std::array super = {stored.factor * kE4M3Unit};
    SPILLWAY_RETURN_IF_ERROR(CheckScalesAreFinite(super, stored.slot.module));
    return FitHalves(super, stored.slot.of_expert);
  }
  const size_t outputs = stored.slot.outputs;
  const size_t inputs = stored.slot.inputs;
  if (stored.grid.Index(outputs - 1, inputs - 1, inputs) > std::max(outputs, kFewScales)) {
    return true;
  }
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<float> scales, ReadCodeScales(stored));
  return FitHalves(scales, stored.slot.of_expert);
}

}  // namespace

absl::StatusOr<StoredMatrix> MatrixOfScaledCodes(ScaledCodes stored) {
  StoredMatrix matrix;
  matrix.module = stored.slot.module;
  matrix.outputs = stored.slot.outputs;
  matrix.inputs = stored.slot.inputs;
  const std::optional<BlockEncoding> encoding = EncodingOfScaledCodes(stored);
  bool fits = false;
  if (encoding) {
    SPILLWAY_ASSIGN_OR_RETURN(fits, ScalesMayFit(stored, *encoding));
  }
  if (!fits) {
    matrix.format.name = fmt::format("{}, widened to bfloat16 for its {}", stored.name,
                                     encoding ? "scales" : "shape");
    matrix.read = [stored = std::move(stored)] { return ReadWidened(stored); };
    return matrix;
  }
  matrix.format = MatrixFormat::OfBlocks(stored.name, *encoding);
  const int size = stored.grid.block_inputs;
  matrix.format.group_size = size >= matrix.inputs ? -1 : size;
  matrix.read = [stored = std::move(stored), encoding = *encoding] {
    return encoding.scales == ScaleKind::kHalf ? ReadWithHalfScales(stored, encoding)
                                               : ReadWithByteScales(stored, encoding);
  };
  return matrix;
}

}  // namespace spillway
