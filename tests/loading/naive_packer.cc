#include "tests/loading/naive_packer.h"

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

}  // namespace spillway
