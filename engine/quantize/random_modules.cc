#include "engine/quantize/random_modules.h"

#include <cmath>
#include <numbers>

#include "engine/quantize/random_tensors.h"

namespace spillway {

TensorToWrite RandomModules::Uniform(const std::string& name, TensorShape shape, float least,
                                     float most) const {
  return {name, "F16", std::move(shape), UniformHalves(DeriveSeed(seed_, name), least, most)};
}

TensorToWrite RandomModules::Centred(const std::string& name, TensorShape shape,
                                     float deviation) const {
  const float reach = std::numbers::sqrt3_v<float> * deviation;
  return Uniform(name, std::move(shape), -reach, reach);
}

TensorToWrite RandomModules::Norm(const std::string& name, int size, float mean) const {
  return Uniform(name, {size}, (1 - kNormSpread) * mean, (1 + kNormSpread) * mean);
}

void RandomModules::AddLinear(const RandomLinear& linear, Shard& shard) const {
  const int outputs = linear.outputs;
  const int inputs = linear.inputs;
  const int groups = inputs / kRandomGroupSize;
  const auto add_words = [&](const char* suffix, TensorShape shape, TensorToWrite::Fill fill) {
    shard.push_back({linear.module + suffix, "I32", std::move(shape), std::move(fill)});
  };
  const uint64_t seed = DeriveSeed(seed_, linear.module);
  if (format_.awq) {
    add_words(".qweight", {inputs, outputs / 8}, UniformNibbles(seed));
    add_words(".qzeros", {groups, outputs / 8}, SevensAndEights(DeriveSeed(seed, "zeros")));
  } else {
    add_words(".qweight", {inputs / 8, outputs}, NibblesAboutEight(seed));
    add_words(".qzeros", {groups, outputs / 8}, Sevens());  // version 1 stores 8 as 7
    add_words(".g_idx", {inputs},
              format_.act_order
                  ? ShuffledGroups(DeriveSeed(seed_, linear.input_name), inputs, kRandomGroupSize)
                  : OrderedGroups(inputs, kRandomGroupSize));
  }
  const float variance = format_.awq ? kUniformNibbleVariance : kNibblesAboutEightVariance;
  const float scale = linear.gain / std::sqrt(variance * static_cast<float>(inputs));
  shard.push_back(Uniform(linear.module + ".scales", {groups, outputs}, (1 - kScaleSpread) * scale,
                          (1 + kScaleSpread) * scale));
}

}  // namespace spillway
