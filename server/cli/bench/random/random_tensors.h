#pragma once

// Random tensors for benchmark models. The same seed always gives the same bytes.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/quantize/output/safetensors_writer.h"

namespace spillway {

// The seed of the stream called `name`.
uint64_t DeriveSeed(uint64_t seed, std::string_view name);

// Normally distributed about 0.
std::vector<float> NormalValues(uint64_t seed, int count, float deviation);

// Float16 values spread evenly from `min` to `max`.
TensorToWrite::Fill UniformHalves(uint64_t seed, float min, float max);

// The float32 results of `convert` on each of the float16 values.
TensorToWrite::Fill Widened(TensorToWrite::Fill halves, std::function<float(float)> convert);

// Row i of a float16 tensor starts with values[i], or with the only value.
TensorToWrite WithFirstColumn(TensorToWrite tensor, std::vector<float> values);

// FP8 numbers of either sign from 16 to 240, and positive ones from 128 to 240.
TensorToWrite::Fill Fp8Weights(uint64_t seed);
TensorToWrite::Fill Fp8Scales(uint64_t seed);
// Their mean squares. The weights fill four octaves, and the scales the highest of those.
inline constexpr float kFp8ScalePower = 35200;
inline constexpr float kFp8WeightPower =
    kFp8ScalePower * (1 + 1 / 4.0F + 1 / 16.0F + 1 / 64.0F) / 4;

// Codes of any width, all equally likely.
TensorToWrite::Fill UniformCodes(uint64_t seed);
constexpr float UniformCodeVariance(int bits) {
  return static_cast<float>((1 << 2 * bits) - 1) / 12;
}

// 4-bit codes from 1 to 15, with 8 twice as often.
TensorToWrite::Fill NibblesAboutEight(uint64_t seed);
inline constexpr float kNibblesAboutEightVariance = 17.5F;

// 4-bit fields that all hold 7, or that hold 7 or 8 at random.
TensorToWrite::Fill Sevens();
TensorToWrite::Fill SevensAndEights(uint64_t seed);

// A bit stream of the two zero points nearest the codes' mean, each less one as in GPTQ version 1.
TensorToWrite::Fill MiddleZerosLessOne(uint64_t seed, int bits);

// The bytes of a small tensor.
TensorToWrite::Fill FixedBytes(std::string bytes);

// The int32 group of each input: in order, or shuffled as act-order leaves them.
TensorToWrite::Fill OrderedGroups(int inputs, int group_size);
TensorToWrite::Fill ShuffledGroups(uint64_t seed, int inputs, int group_size);

}  // namespace spillway
