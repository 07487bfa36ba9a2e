#include "engine/runtime/key_offsets.h"

namespace spillway {
namespace {

// A radian in 4,096 tokens. Until then the offset shrinks the bias, and later at worst doubles it.
constexpr float kFastestSteadyFrequency = 1.0F / 4096;

}  // namespace

std::vector<float> KeyOffsets(const ModelSpec& spec, const MixerWeights& attention) {
  if (!attention.key_norm.empty()) return {};
  const RotarySpec& rotary = spec.rotary;
  const size_t pairs = rotary.frequencies.size();
  std::vector<float> offsets = attention.inputs.at(1).bias;
  for (size_t i = 0; i < offsets.size(); ++i) {
    const size_t channel = i % spec.attention.head_dim;
    if (channel >= 2 * pairs) continue;
    const float frequency =
        rotary.frequencies[rotary.adjacent_pairs ? channel / 2 : channel % pairs];
    offsets[i] *= frequency <= kFastestSteadyFrequency ? rotary.scale : 0;
  }
  return offsets;
}

}  // namespace spillway
