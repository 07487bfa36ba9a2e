// A random Gated DeltaNet mixer. Its heads range from those that forget within a token to those
// that remember for hundreds, so the output depends on the state. Yet it shares almost nothing
// between tokens, which would bias their routing: the output gate is kept so small that SiLU is
// nearly linear, and so gives each channel a fresh sign.

#include <cmath>

#include "server/cli/bench/random/random_parts.h"
#include "server/cli/bench/random/random_tensors.h"

namespace spillway {
namespace {

constexpr float kOutputGateGain = 0.25F;
// The mean square of SiLU on that gate.
constexpr float kOutputGatePower = 0.017F;
constexpr float kSlowestDecay = 0.002F;
constexpr float kFastestDecay = 2;

TensorToWrite LogDecayRates(const std::string& name, int heads) {
  std::string bytes;
  for (int head = 0; head < heads; ++head) {
    const float place = static_cast<float>(head) / static_cast<float>(heads - 1);
    const uint16_t half =
        FloatToHalf(std::lerp(std::log(kSlowestDecay), std::log(kFastestDecay), place));
    bytes.append(reinterpret_cast<const char*>(&half), sizeof(half));
  }
  return {name, "F16", {heads}, FixedBytes(std::move(bytes))};
}

}  // namespace

RandomLinear AddLinearAttention(const RandomShape& shape, const RandomModules& modules,
                                const std::string& layer, float output_deviation, Shard& shard) {
  const RandomLinearAttention& net = shape.linear_attention;
  const std::string mixer = layer + "linear_attn.";
  const int hidden = shape.hidden_size;
  const int values = net.value_heads * net.head_dim;
  const int channels = 2 * net.key_heads * net.head_dim + values;
  modules.AddLinear({mixer + "in_proj_qkv", channels, hidden, 1, mixer}, shard);
  modules.AddLinear({mixer + "in_proj_z", values, hidden, kOutputGateGain, mixer}, shard);
  for (const char* name : {"in_proj_a.weight", "in_proj_b.weight"}) {
    shard.push_back(modules.Table(mixer + name, net.value_heads, hidden,
                                  1 / std::sqrt(static_cast<float>(hidden))));
  }
  shard.push_back(modules.Centred(mixer + "conv1d.weight", {channels, 1, net.conv_taps}, 1));
  shard.push_back(LogDecayRates(mixer + "A_log", net.value_heads));
  shard.push_back(modules.Uniform(mixer + "dt_bias", {net.value_heads}, -1, 1));
  // Unlike the other norms, this one stores its weights as they are.
  shard.push_back(
      modules.Uniform(mixer + "norm.weight", {net.head_dim}, 1 - kNormSpread, 1 + kNormSpread));
  const float gain = output_deviation / std::sqrt(kOutputGatePower * kNormPower * kScalePower);
  return {mixer + "out_proj", hidden, values, gain, mixer + "heads"};
}

}  // namespace spillway
