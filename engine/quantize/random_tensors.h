#pragma once

// Random tensors for benchmark models. The same seed always gives the same bytes.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/quantize/safetensors_writer.h"

namespace spillway {

// The seed of the stream called `name`.
uint64_t DeriveSeed(uint64_t seed, std::string_view name);

// Normally distributed about 0.
std::vector<float> NormalValues(uint64_t seed, int count, float deviation);

// Float16 values spread evenly from `least` to `most`.
TensorToWrite::Fill UniformHalves(uint64_t seed, float least, float most);

// 4-bit codes spread evenly about 7.5, and about 8 (from 1 to 15, with 8 twice as often).
TensorToWrite::Fill UniformNibbles(uint64_t seed);
TensorToWrite::Fill NibblesAboutEight(uint64_t seed);
inline constexpr float kUniformNibbleVariance = 21.25F;
inline constexpr float kNibblesAboutEightVariance = 17.5F;

// 4-bit fields that all hold 7, or that hold 7 or 8 at random.
TensorToWrite::Fill Sevens();
TensorToWrite::Fill SevensAndEights(uint64_t seed);

// The int32 group of each input: in order, or shuffled as act-order leaves them.
TensorToWrite::Fill OrderedGroups(int inputs, int group_size);
TensorToWrite::Fill ShuffledGroups(uint64_t seed, int inputs, int group_size);

}  // namespace spillway
