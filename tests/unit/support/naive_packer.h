#pragma once

// Packs quantized layers bit by bit, as their producers define them.

#include <random>

#include "tests/unit/support/checkpoint_fixtures.h"

namespace spillway {

struct PlainQuantized {
  int outputs = 0;
  int inputs = 0;
  int bits = 4;
  int group_size = 0;
  std::vector<uint32_t> codes;     // [inputs][outputs]
  std::vector<uint32_t> zeros;     // [groups][outputs]
  std::vector<float> scales;       // [groups][outputs]
  std::vector<uint32_t> group_of;  // [inputs]

  [[nodiscard]] int groups() const { return (inputs + group_size - 1) / group_size; }
  [[nodiscard]] std::vector<float> Weights() const;  // [outputs][inputs]
};

PlainQuantized RandomQuantized(std::mt19937& random, int outputs, int inputs, int bits,
                               int group_size, bool act_order = false);

enum class ZeroStyle { kVersion2, kMinusOneByField, kMinusOneByWord };

// Each replaces the module's dense weight, if there is one.
void PackGptq(const PlainQuantized& plain, ZeroStyle style, const std::string& module,
              RawTensors& tensors);
void PackAwq(const PlainQuantized& plain, const std::string& module, RawTensors& tensors);
void PackAwqGemv(const PlainQuantized& plain, const std::string& module, RawTensors& tensors);
void PackAwqQuick(const PlainQuantized& plain, const std::string& module, RawTensors& tensors);
// With zero points and group indices, which a test may remove.
void PackCompressed(const PlainQuantized& plain, const std::string& module, RawTensors& tensors);

RawTensor ShapeTensor(int outputs, int inputs);

}  // namespace spillway
