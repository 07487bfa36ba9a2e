#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/sizes.h"
#include "base/status.h"
#include "engine/formats/hqq/hqq_codes.h"
#include "engine/formats/repacking.h"
#include "engine/quantize/output/packing.h"

namespace spillway {
namespace {

// HQQ treats the weights as one flat array, cut into groups, which are overlaid in slabs.
struct HqqShape {
  HqqShape(int outputs, int inputs, Precision precision)
      : packing{precision.bits, precision.bits},
        group_size(GroupSpan(precision, inputs)),
        groups(int64_t{outputs} * inputs / group_size),
        slab_groups(CeilDiv(groups, packing.slabs())) {}

  [[nodiscard]] size_t slab_size() const { return slab_groups * group_size; }

  HqqPacking packing;
  int64_t group_size;
  int64_t groups;
  int64_t slab_groups;
};

// TransposeRows for aligned words. Four rows at a time become shuffles of vectors.
void TransposeWords(const StridedRows& source, uint32_t* __restrict target, size_t target_stride) {
  using Four = uint32_t __attribute__((vector_size(16)));
  const auto [start, rows, columns, stride] = source;
  const auto* words = static_cast<const uint32_t*>(start);
  const size_t whole_rows = columns % 4 == 0 ? rows - rows % 4 : 0;
  for (size_t row = 0; row < whole_rows; row += 4) {
    for (size_t column = 0; column < columns; column += 4) {
      const auto in = [&](size_t i) {
        Four value;
        std::memcpy(&value, words + (row + i) * stride + column, sizeof(value));
        return value;
      };
      const auto out = [&](size_t i, Four value) {
        std::memcpy(target + (column + i) * target_stride + row, &value, sizeof(value));
      };
      const Four low02 = __builtin_shufflevector(in(0), in(2), 0, 4, 1, 5);
      const Four low13 = __builtin_shufflevector(in(1), in(3), 0, 4, 1, 5);
      const Four high02 = __builtin_shufflevector(in(0), in(2), 2, 6, 3, 7);
      const Four high13 = __builtin_shufflevector(in(1), in(3), 2, 6, 3, 7);
      out(0, __builtin_shufflevector(low02, low13, 0, 4, 1, 5));
      out(1, __builtin_shufflevector(low02, low13, 2, 6, 3, 7));
      out(2, __builtin_shufflevector(high02, high13, 0, 4, 1, 5));
      out(3, __builtin_shufflevector(high02, high13, 2, 6, 3, 7));
    }
  }
  TransposeRows({words + whole_rows * stride, rows - whole_rows, columns, stride},
                target + whole_rows, target_stride);
}

// Expands each code of a bit stream to a byte. Reads up to a word past the stream's end.
void WidenCodes(const void* stream, size_t bits, std::span<uint64_t> words) {
  for (size_t i = 0; i < words.size(); ++i) {
    std::memcpy(&words[i], static_cast<const std::byte*>(stream) + i * bits, sizeof(uint64_t));
  }
  if (bits == 8) return;
  const uint64_t gap = 8 - bits;
  const uint64_t fours = (uint64_t{1} << (4 * bits)) - 1;
  const uint64_t twos = ((uint64_t{1} << (2 * bits)) - 1) * 0x0000000100000001;
  const uint64_t ones = ((uint64_t{1} << bits) - 1) * 0x0001000100010001;
  for (uint64_t& word : words) {
    word = (word & fours) | (word << (4 * gap) & fours << 32);
    word = (word & twos) | (word << (2 * gap) & twos << 16);
    word = (word & ones) | (word << gap & ones << 8);
  }
}

void OverlayCodes(const uint8_t* __restrict codes, size_t count, int shift,
                  uint32_t* __restrict packed) {
  for (size_t i = 0; i < count; ++i) packed[i] |= uint32_t{codes[i]} << shift;
}

// This handles eight bytes at a time, since no code is shifted out of its byte.
void OverlayCodes(const uint8_t* __restrict codes, size_t count, int shift,
                  uint8_t* __restrict packed) {
  for (size_t i = 0; i + 8 <= count; i += 8) {
    uint64_t added = 0;
    uint64_t word = 0;
    std::memcpy(&added, codes + i, sizeof(added));
    std::memcpy(&word, packed + i, sizeof(word));
    word |= added << shift;
    std::memcpy(packed + i, &word, sizeof(word));
  }
  for (size_t i = count - count % 8; i < count; ++i) packed[i] |= codes[i] << shift;
}

// Packs `count` codes, from flat index `first` on. They may lie in several slabs.
template <typename Element>
void PlaceCodes(const uint8_t* codes, size_t first, size_t count, const HqqShape& shape,
                Element* packed) {
  const size_t slab_size = shape.slab_size();
  for (size_t done = 0; done < count;) {
    const auto slab = static_cast<int>((first + done) / slab_size);
    const size_t within = (first + done) % slab_size;
    const size_t run = std::min(count - done, slab_size - within);
    OverlayCodes(codes + done, run, shape.packing.bits * (shape.packing.slabs() - 1 - slab),
                 packed + within);
    done += run;
  }
}

// Works in tiles that fit the cache, and that are read and written in long runs.
template <typename Element>
Tensor PackSlabs(const QuantizedMatrix& matrix, const HqqShape& shape, const char* type,
                 BufferPool* pool) {
  constexpr size_t kTileOutputs = 256;
  constexpr size_t kTileWords = 384;           // whole codes at any width
  constexpr size_t kStride = kTileWords + 16;  // room for the overshoot, and other cache sets
  const size_t outputs = matrix.outputs;
  const size_t inputs = matrix.inputs;
  const size_t bits = matrix.bits;
  const size_t tile_inputs = kTileWords * 32 / bits;
  const size_t bytes = shape.slab_size() * sizeof(Element);
  const std::shared_ptr<uint32_t> packed = NewWords(pool, CeilDiv(bytes, sizeof(uint32_t)));
  std::memset(packed.get(), 0, bytes);
  std::vector<uint32_t> tile(kTileOutputs * kStride);
  std::vector<uint64_t> row(tile_inputs / 8);
  for (size_t output = 0; output < outputs; output += kTileOutputs) {
    const size_t rows = std::min(kTileOutputs, outputs - output);
    for (size_t input = 0; input < inputs; input += tile_inputs) {
      const size_t count = std::min(tile_inputs, inputs - input);
      const uint32_t* corner = matrix.codes.get() + input * bits / 32 * outputs + output;
      TransposeWords({corner, CeilDiv(count * bits, 32), rows, outputs}, tile.data(), kStride);
      for (size_t i = 0; i < rows; ++i) {
        WidenCodes(&tile[i * kStride], bits, {row.data(), CeilDiv(count, 8)});
        PlaceCodes(reinterpret_cast<const uint8_t*>(row.data()), (output + i) * inputs + input,
                   count, shape, reinterpret_cast<Element*>(packed.get()));
      }
    }
  }
  return TensorOver(type, {shape.slab_groups, shape.group_size}, packed);
}

// Converts a value for each canonical group to one for each HQQ group, which may span several.
Tensor PerHqqGroup(const std::vector<float>& values, const QuantizedMatrix& matrix,
                   const HqqShape& shape, DType type) {
  const size_t groups = matrix.groups();
  const size_t outputs = matrix.outputs;
  std::vector<float> flat(values.size());
  TransposeRows({values.data(), groups, outputs, outputs}, flat.data(), groups);
  if (const size_t repeats = shape.group_size / matrix.group_size; repeats > 1) {
    for (int64_t group = 0; group < shape.groups; ++group) flat[group] = flat[group * repeats];
    flat.resize(shape.groups);
  }
  return RoundedTensor(type, {shape.groups, 1}, flat);
}

std::vector<NamedTensor> HqqSettingTensors(int outputs, int inputs, Precision precision,
                                           DType scale_type) {
  const auto number = [](int32_t value) { return TensorHolding("I32", {}, std::vector{value}); };
  const auto flag = [](uint8_t value) { return TensorHolding("U8", {}, std::vector{value}); };
  const auto text = [](std::string_view value) {
    return TensorHolding("U8", {std::ssize(value)}, std::vector(value.begin(), value.end()));
  };
  const int bits = precision.bits;
  return {{"shape", TensorHolding("I64", {2}, std::vector<int64_t>{outputs, inputs})},
          {"nbits", number(bits)},
          {"group_size", number(GroupSpan(precision, inputs))},
          {"axis", number(1)},
          {"packing", text(fmt::format("{}bit_{}", bits, bits == 3 ? "32" : "u8"))},
          {"unpack_view_dtype", text(bits == 3 ? "torch.int32" : "torch.uint8")},
          {"compute_dtype", text(fmt::format("torch.{}", TorchNameOf(scale_type)))},
          {"channel_wise", flag(1)},
          {"optimize", flag(1)},
          {"round_zero", flag(bits == 4 ? 1 : 0)},
          {"view_as_float", flag(0)},
          {"quant_scale", flag(0)},
          {"quant_zero", flag(0)},
          {"offload_meta", flag(0)},
          {"encoded_state_dict", flag(1)},
          {"stores_quant_config", flag(1)}};
}

}  // namespace

std::vector<NamedTensor> PackHqqMatrix(const QuantizedMatrix& matrix, Precision precision,
                                       DType scale_type, BufferPool* pool) {
  const HqqShape shape(matrix.outputs, matrix.inputs, precision);
  SPILLWAY_CHECK(matrix.group_size == std::gcd(shape.group_size, matrix.inputs));
  SPILLWAY_CHECK(matrix.input_order.empty());
  std::vector<NamedTensor> tensors =
      HqqSettingTensors(matrix.outputs, matrix.inputs, precision, scale_type);
  tensors.push_back({"W_q", matrix.bits == 3 ? PackSlabs<uint32_t>(matrix, shape, "I32", pool)
                                             : PackSlabs<uint8_t>(matrix, shape, "U8", pool)});
  tensors.push_back({"scale", PerHqqGroup(matrix.scales, matrix, shape, scale_type)});
  tensors.push_back({"zero", PerHqqGroup(matrix.zeros, matrix, shape, scale_type)});
  return tensors;
}

size_t HqqBytes(int outputs, int inputs, Precision precision, DType scale_type) {
  const HqqShape shape(outputs, inputs, precision);
  size_t bytes =
      shape.slab_size() * shape.packing.element_bytes() + 2 * shape.groups * SizeOf(scale_type);
  for (const NamedTensor& setting : HqqSettingTensors(outputs, inputs, precision, scale_type)) {
    bytes += setting.tensor.bytes;
  }
  return bytes;
}

}  // namespace spillway
