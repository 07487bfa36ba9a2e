#include <algorithm>
#include <cstring>
#include <numeric>

#include "engine/formats/hqq_codes.h"
#include "engine/formats/repacking.h"
#include "engine/quantize/output/packing.h"
#include "kernels/api/sizes.h"
#include "kernels/api/status.h"

namespace spillway {
namespace {

// The weights as one flat run, cut into groups, which are overlaid in slabs.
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

// A byte for each code of a bit stream, eight to a word. Reads up to a word past the stream's end.
void WidenCodes(const void* stream, size_t bits, std::span<uint64_t> words) {
  for (size_t i = 0; i < words.size(); ++i) {
    std::memcpy(&words[i], static_cast<const std::byte*>(stream) + i * bits, sizeof(uint64_t));
  }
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

template <typename Element>
void OverlayCodes(const uint8_t* __restrict codes, size_t count, int shift,
                  Element* __restrict packed) {
  for (size_t i = 0; i < count; ++i) {
    packed[i] |= static_cast<Element>(codes[i] << (shift & (8 * sizeof(Element) - 1)));
  }
}

template <typename Element>
Tensor PackSlabs(const QuantizedMatrix& matrix, const HqqShape& shape, const char* type) {
  constexpr size_t kBandOutputs = 64;
  const size_t outputs = matrix.outputs;
  const size_t inputs = matrix.inputs;
  const size_t row_words = matrix.code_rows();
  const size_t stride = row_words + 16;  // room for the overshoot, and other cache sets
  const size_t slab_size = shape.slab_size();
  std::vector<Element> packed(slab_size);
  std::vector<uint32_t> band(kBandOutputs * stride);
  std::vector<uint64_t> row(CeilDiv(inputs, 8));
  for (size_t output = 0; output < outputs; ++output) {
    if (output % kBandOutputs == 0) {
      const size_t width = std::min(kBandOutputs, outputs - output);
      TransposeRows({matrix.codes.get() + output, row_words, width, outputs}, band.data(), stride);
    }
    WidenCodes(&band[output % kBandOutputs * stride], matrix.bits, row);
    for (size_t done = 0; done < inputs;) {  // a row may lie in several slabs
      const size_t flat = output * inputs + done;
      const auto slab = static_cast<int>(flat / slab_size);
      const size_t run = std::min(inputs - done, slab_size - flat % slab_size);
      OverlayCodes(reinterpret_cast<const uint8_t*>(row.data()) + done, run,
                   matrix.bits * (shape.packing.slabs() - 1 - slab), &packed[flat % slab_size]);
      done += run;
    }
  }
  return TensorHolding(type, {shape.slab_groups, shape.group_size}, std::move(packed));
}

// From a value for each canonical group to one for each of HQQ's, which may span several.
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
                                       DType scale_type) {
  const HqqShape shape(matrix.outputs, matrix.inputs, precision);
  SPILLWAY_CHECK(matrix.group_size == std::gcd(shape.group_size, matrix.inputs));
  SPILLWAY_CHECK(matrix.input_order.empty());
  std::vector<NamedTensor> tensors =
      HqqSettingTensors(matrix.outputs, matrix.inputs, precision, scale_type);
  tensors.push_back({"W_q", matrix.bits == 3 ? PackSlabs<uint32_t>(matrix, shape, "I32")
                                             : PackSlabs<uint8_t>(matrix, shape, "U8")});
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
