#include "tests/unit/support/naive_packer.h"

#include <algorithm>
#include <array>

namespace spillway {
namespace {

std::vector<uint32_t> BitStream(const std::vector<uint32_t>& values, int bits) {
  std::vector<uint32_t> words((values.size() * bits + 31) / 32);
  for (size_t bit = 0; bit < values.size() * bits; ++bit) {
    words[bit / 32] |= ((values[bit / bits] >> (bit % bits)) & 1) << (bit % 32);
  }
  return words;
}

std::vector<uint32_t> PackedZeroRow(std::vector<uint32_t> zeros, int bits, ZeroStyle style) {
  if (style == ZeroStyle::kMinusOneByField) {
    for (uint32_t& zero : zeros) --zero;
  }
  std::vector<uint32_t> words = BitStream(zeros, bits);
  if (style == ZeroStyle::kMinusOneByWord) {
    const std::array<uint32_t, 3> three = {0x24924924, 0x92492492, 0x49249249};
    const uint32_t ones = BitStream(std::vector<uint32_t>(32, 1), bits)[0];
    for (size_t i = 0; i < words.size(); ++i) words[i] -= bits == 3 ? three[i % 3] : ones;
  }
  return words;
}

std::vector<uint32_t> AwqWords(const std::vector<uint32_t>& values) {
  std::vector<uint32_t> words(values.size() / 8);
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t nibble = i % 8 / 2 + 4 * (i % 2);  // even outputs first
    words[i / 8] |= values[i] << (4 * nibble);
  }
  return words;
}

// From [rows][columns] to [columns][padded_rows].
template <typename Value>
std::vector<Value> Flipped(const std::vector<Value>& values, int columns, int padded_rows) {
  std::vector<Value> flipped(columns * padded_rows);
  for (size_t i = 0; i < values.size(); ++i) {
    flipped[i % columns * padded_rows + i / columns] = values[i];
  }
  return flipped;
}

std::vector<uint32_t> RowStreams(const std::vector<uint32_t>& values, int columns, int bits) {
  std::vector<uint32_t> words;
  for (auto row = values.begin(); row != values.end(); row += columns) {
    const std::vector<uint32_t> stream = BitStream({row, row + columns}, bits);
    words.insert(words.end(), stream.begin(), stream.end());
  }
  return words;
}

RawTensor StreamForEachOutput(const PlainQuantized& plain, const std::vector<uint32_t>& values,
                              int fields) {
  return WordTensor({plain.outputs, (fields * plain.bits + 31) / 32},
                    RowStreams(Flipped(values, plain.outputs, fields), fields, plain.bits));
}

}  // namespace

std::vector<float> PlainQuantized::Weights() const {
  std::vector<float> weights;
  for (int output = 0; output < outputs; ++output) {
    for (int input = 0; input < inputs; ++input) {
      const size_t group = group_of[input] * outputs + output;
      const auto code = static_cast<float>(codes[input * outputs + output]);
      weights.push_back((code - static_cast<float>(zeros[group])) * scales[group]);
    }
  }
  return weights;
}

PlainQuantized RandomQuantized(std::mt19937& random, int outputs, int inputs, int bits,
                               int group_size, bool act_order) {
  PlainQuantized plain{outputs, inputs, bits, group_size};
  for (int i = 0; i < inputs * outputs; ++i) plain.codes.push_back(random() % (1U << bits));
  for (int i = 0; i < plain.groups() * outputs; ++i) {
    plain.zeros.push_back(random() % (1U << bits));
    plain.scales.push_back(static_cast<float>(1 + random() % 1000) / 1024);
  }
  for (int input = 0; input < inputs; ++input) plain.group_of.push_back(input / group_size);
  if (act_order) std::ranges::shuffle(plain.group_of, random);
  return plain;
}

void PackGptq(const PlainQuantized& plain, ZeroStyle style, const std::string& module,
              RawTensors& tensors) {
  const int rows = (plain.inputs * plain.bits + 31) / 32;
  std::vector<uint32_t> qweight(rows * plain.outputs);
  for (int output = 0; output < plain.outputs; ++output) {
    std::vector<uint32_t> column(plain.inputs);
    for (int input = 0; input < plain.inputs; ++input) {
      column[input] = plain.codes[input * plain.outputs + output];
    }
    const std::vector<uint32_t> words = BitStream(column, plain.bits);
    for (int row = 0; row < rows; ++row) qweight[row * plain.outputs + output] = words[row];
  }
  std::vector<uint32_t> qzeros;
  for (auto row = plain.zeros.begin(); row != plain.zeros.end(); row += plain.outputs) {
    const auto words = PackedZeroRow({row, row + plain.outputs}, plain.bits, style);
    qzeros.insert(qzeros.end(), words.begin(), words.end());
  }
  tensors.erase(module + ".weight");
  tensors[module + ".qweight"] = WordTensor({rows, plain.outputs}, qweight);
  tensors[module + ".qzeros"] =
      WordTensor({plain.groups(), static_cast<int>(qzeros.size()) / plain.groups()}, qzeros);
  tensors[module + ".scales"] = FloatTensor({plain.groups(), plain.outputs}, plain.scales);
  tensors[module + ".g_idx"] = WordTensor({plain.inputs}, plain.group_of);
}

void PackAwq(const PlainQuantized& plain, const std::string& module, RawTensors& tensors) {
  const int words = plain.outputs / 8;
  tensors.erase(module + ".weight");
  tensors[module + ".qweight"] = WordTensor({plain.inputs, words}, AwqWords(plain.codes));
  tensors[module + ".qzeros"] = WordTensor({plain.groups(), words}, AwqWords(plain.zeros));
  tensors[module + ".scales"] = FloatTensor({plain.groups(), plain.outputs}, plain.scales);
}

void PackAwqGemv(const PlainQuantized& plain, const std::string& module, RawTensors& tensors) {
  const int multiple = std::max(8, 1024 / plain.group_size);
  const int padded = (plain.groups() + multiple - 1) / multiple * multiple;
  tensors.erase(module + ".weight");
  tensors[module + ".qweight"] = StreamForEachOutput(plain, plain.codes, plain.inputs);
  tensors[module + ".qzeros"] = StreamForEachOutput(plain, plain.zeros, padded);
  tensors[module + ".scales"] =
      FloatTensor({plain.outputs, padded}, Flipped(plain.scales, plain.outputs, padded));
}

void PackAwqQuick(const PlainQuantized& plain, const std::string& module, RawTensors& tensors) {
  const int width = plain.outputs;
  std::vector<uint32_t> codes(plain.inputs * width / 8);
  std::vector<uint32_t> zeros(plain.groups() * width / 4);
  std::vector<float> scales(plain.groups() * width * 2);
  for (int n = 0; n < width; ++n) {
    const int column =
        2 * width * (n / 64 % 2) + width * (n / 4 % 2) + 128 * (n / 128) + 32 * (n % 4);
    for (int k = 0; k < plain.inputs; ++k) {
      const int word =
          4 * width * (k / 32) + column + 8 * (k % 8 / 2) + 4 * (k / 16 % 2) + n / 16 % 4;
      codes[word] |= plain.codes[k * width + n]
                     << (16 * (k % 2) + 8 * (n / 8 % 2) + 4 * (k / 8 % 2));
    }
    for (int group = 0; group < plain.groups(); ++group) {
      const int slot = group * width + column / 4 + n / 8 % 8;
      scales[2 * slot] = scales[2 * slot + 1] = plain.scales[group * width + n];
      zeros[slot / 4] |= plain.zeros[group * width + n] * 0x10001 << (4 * (slot % 4));
    }
  }
  tensors.erase(module + ".weight");
  tensors[module + ".qweight"] = WordTensor({plain.inputs / 4, width / 2}, codes);
  tensors[module + ".qzeros"] = WordTensor({plain.groups(), width / 4}, zeros);
  tensors[module + ".scales"] = FloatTensor({plain.groups(), 2 * width}, scales);
}

void PackCompressed(const PlainQuantized& plain, const std::string& module, RawTensors& tensors) {
  const int groups = plain.groups();
  const int zero_words = (plain.outputs * plain.bits + 31) / 32;
  tensors.erase(module + ".weight");
  tensors[module + ".weight_packed"] = StreamForEachOutput(plain, plain.codes, plain.inputs);
  tensors[module + ".weight_scale"] =
      FloatTensor({plain.outputs, groups}, Flipped(plain.scales, plain.outputs, groups));
  tensors[module + ".weight_zero_point"] =
      WordTensor({zero_words, groups},
                 Flipped(RowStreams(plain.zeros, plain.outputs, plain.bits), zero_words, groups));
  tensors[module + ".weight_g_idx"] = WordTensor({plain.inputs}, plain.group_of);
  tensors[module + ".weight_shape"] = ShapeTensor(plain.outputs, plain.inputs);
}

RawTensor ShapeTensor(int outputs, int inputs) {
  const std::array<int64_t, 2> sizes = {outputs, inputs};
  return {"I64", {2}, std::string(reinterpret_cast<const char*>(sizes.data()), sizeof(sizes))};
}

}  // namespace spillway
