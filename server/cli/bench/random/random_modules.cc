#include "server/cli/bench/random/random_modules.h"

#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/sizes.h"
#include "server/cli/bench/random/random_gguf.h"
#include "server/cli/bench/random/random_tensors.h"

namespace spillway {
namespace {

TensorToWrite::Fill BytesOf(const auto& value) {
  return FixedBytes({reinterpret_cast<const char*>(&value), sizeof(value)});
}

}  // namespace

TensorToWrite RandomModules::Uniform(const std::string& name, TensorShape shape, float min,
                                     float max) const {
  return {name, "F16", std::move(shape), UniformHalves(DeriveSeed(seed_, name), min, max)};
}

TensorToWrite RandomModules::Centred(const std::string& name, TensorShape shape,
                                     float deviation) const {
  const float reach = std::numbers::sqrt3_v<float> * deviation;
  return Uniform(name, std::move(shape), -reach, reach);
}

TensorToWrite RandomModules::Norm(const std::string& name, int size, float mean) const {
  return Uniform(name, {size}, (1 - kNormSpread) * mean - norm_centre(),
                 (1 + kNormSpread) * mean - norm_centre());
}

TensorToWrite RandomModules::Table(const std::string& name, int rows, int columns,
                                   float deviation) const {
  if (!format_.gguf()) return Centred(name, {rows, columns}, deviation);
  const GgmlType& type = GgufTypeOf(name, shape_, format_);
  // llama-quantize would fall back on a type with short blocks, which no shape needs.
  SPILLWAY_CHECK(columns % type.block_values == 0);
  return {name,
          "U8",
          {rows, columns / type.block_values * type.block_bytes},
          RandomGgufBlocks(type, DeriveSeed(seed_, name), deviation)};
}

TensorToWrite RandomModules::Embedding() const {
  const std::string name = shape_.prefix() + "embed_tokens.weight";
  TensorToWrite table = Table(name, shape_.vocab_size, shape_.hidden_size, 1);
  if (shape_.experts.count == 0) return table;
  if (!format_.gguf()) return WithFirstColumn(std::move(table), {1});
  table.fill = GgufRowsStartingWithOne(GgufTypeOf(name, shape_, format_), DeriveSeed(seed_, name),
                                       shape_.hidden_size);
  return table;
}

TensorShape RandomModules::AddGptq(const RandomLinear& linear, Shard& shard) const {
  const int inputs = linear.inputs;
  const int bits = format_.bits;
  const int group_size = format_.group_size;
  const uint64_t seed = DeriveSeed(seed_, linear.module);
  const bool symmetric = format_.symmetric();
  shard.push_back({linear.module + ".qweight",
                   "I32",
                   {inputs * bits / 32, linear.outputs},
                   symmetric ? NibblesAboutEight(seed) : UniformCodes(seed)});
  // Version 1 stores 8 as 7.
  shard.push_back({linear.module + ".qzeros",
                   "I32",
                   {inputs / group_size, linear.outputs * bits / 32},
                   symmetric ? Sevens() : MiddleZerosLessOne(DeriveSeed(seed, "zeros"), bits)});
  shard.push_back({linear.module + ".g_idx",
                   "I32",
                   {inputs},
                   format_.act_order
                       ? ShuffledGroups(DeriveSeed(seed_, linear.input_name), inputs, group_size)
                       : OrderedGroups(inputs, group_size)});
  return {inputs / group_size, linear.outputs};
}

TensorShape RandomModules::AddAwq(const RandomLinear& linear, Shard& shard) const {
  const int groups = linear.inputs / format_.group_size;
  const int row_words = linear.outputs / 8;
  const uint64_t seed = DeriveSeed(seed_, linear.module);
  shard.push_back(
      {linear.module + ".qweight", "I32", {linear.inputs, row_words}, UniformCodes(seed)});
  shard.push_back({linear.module + ".qzeros",
                   "I32",
                   {groups, row_words},
                   SevensAndEights(DeriveSeed(seed, "zeros"))});
  return {groups, linear.outputs};
}

TensorShape RandomModules::AddHqq(const RandomLinear& linear, Shard& shard) const {
  const int size = format_.group_size;
  const int64_t groups = int64_t{linear.outputs} * linear.inputs / size;
  const int axis = format_.hqq_axis();
  shard.push_back({linear.module + ".W_q", "U8",
                   axis == 1 ? TensorShape{groups / 2, size} : TensorShape{size / 2, groups},
                   UniformCodes(DeriveSeed(seed_, linear.module))});
  const std::array<int64_t, 2> shape = {linear.outputs, linear.inputs};
  shard.push_back({linear.module + ".shape", "I64", {2}, BytesOf(shape)});
  shard.push_back({linear.module + ".nbits", "I32", {}, BytesOf(format_.bits)});
  shard.push_back({linear.module + ".group_size", "I32", {}, BytesOf(size)});
  shard.push_back({linear.module + ".axis", "I32", {}, BytesOf(axis)});
  TensorShape per_group = axis == 1 ? TensorShape{groups, 1} : TensorShape{1, groups};
  shard.push_back(Uniform(linear.module + ".zero", per_group, 7, 8));
  return per_group;
}

// As ModelOpt writes it.
void RandomModules::AddNvfp4(const RandomLinear& linear, float deviation, Shard& shard) const {
  constexpr float kCodePower = 8.5625F;  // the mean square of the 16 FP4 numbers
  constexpr float kInputScale = 0.01F;   // for engines that quantize activations: room for 27
  const uint64_t seed = DeriveSeed(seed_, linear.module);
  const float scale = deviation / std::sqrt(kCodePower * kFp8ScalePower);
  shard.push_back({linear.module + ".input_scale", "F32", {}, BytesOf(kInputScale)});
  shard.push_back({linear.module + ".weight_scale_2", "F32", {}, BytesOf(scale)});
  shard.push_back({linear.module + ".weight_scale",
                   "F8_E4M3",
                   {linear.outputs, linear.inputs / format_.group_size},
                   Fp8Scales(DeriveSeed(seed, "scales"))});
  shard.push_back(
      {linear.module + ".weight", "U8", {linear.outputs, linear.inputs / 2}, UniformCodes(seed)});
}

// As transformers writes it, with a scale for each square block.
void RandomModules::AddFp8(const RandomLinear& linear, float deviation, Shard& shard) const {
  const int size = format_.group_size;
  const uint64_t seed = DeriveSeed(seed_, linear.module);
  const float scale = deviation / std::sqrt(kFp8WeightPower * kScalePower);
  const TensorToWrite::Fill spread =
      UniformHalves(DeriveSeed(seed, "scales"), 1 - kScaleSpread, 1 + kScaleSpread);
  shard.push_back({linear.module + ".weight_scale_inv",
                   "F32",
                   {CeilDiv(linear.outputs, size), CeilDiv(linear.inputs, size)},
                   Widened(spread, [scale](float factor) { return factor * scale; })});
  shard.push_back(
      {linear.module + ".weight", "F8_E4M3", {linear.outputs, linear.inputs}, Fp8Weights(seed)});
}

void RandomModules::AddLinear(const RandomLinear& linear, Shard& shard) const {
  if (format_.by_rows()) {
    // Every quantized format has the power that GPTQ's uneven scales add.
    const float gain = linear.gain * (format_.dense() ? 1 : std::sqrt(kScalePower));
    const float deviation = gain / std::sqrt(static_cast<float>(linear.inputs));
    if (format_.layout == RandomLayout::kNvfp4) {
      AddNvfp4(linear, deviation, shard);
    } else if (format_.layout == RandomLayout::kFp8) {
      AddFp8(linear, deviation, shard);
    } else {
      shard.push_back(Table(linear.module + ".weight", linear.outputs, linear.inputs, deviation));
    }
    return;
  }
  TensorShape shape;
  if (format_.hqq()) {
    shape = AddHqq(linear, shard);
  } else {
    shape = format_.layout == RandomLayout::kAwq ? AddAwq(linear, shard) : AddGptq(linear, shard);
  }
  // GPTQ's and AWQ's uneven zero points lie half a step from the codes' mean.
  const float uneven = UniformCodeVariance(format_.bits) + (format_.hqq() ? 0 : 0.25F);
  const float variance = format_.symmetric() ? kNibblesAboutEightVariance : uneven;
  const float scale = linear.gain / std::sqrt(variance * static_cast<float>(linear.inputs));
  shard.push_back(Uniform(linear.module + (format_.hqq() ? ".scale" : ".scales"), std::move(shape),
                          (1 - kScaleSpread) * scale, (1 + kScaleSpread) * scale));
}

}  // namespace spillway
