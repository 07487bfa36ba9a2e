#include "engine/models/layer_blocks.h"

#include <numeric>

namespace spillway {
namespace {

// A gate multiplies the values' average, so their factors pass through it.
void DescribeAttentionBlock(const HeadShape& shape, StoredBlock& block) {
  block.scorers = block.readers;
  if (block.scorers.size() > 1) block.scorers.pop_back();
  block.feeder = block.readers.back();
  const auto [heads, kv_heads, head_dim] = shape;
  const int first_value = block.feeder->matrix.outputs - kv_heads * head_dim;
  for (int channel = 0; channel < heads * head_dim; ++channel) {
    const int kv_head = channel / head_dim / (heads / kv_heads);
    block.feeder_outputs.push_back(first_value + kv_head * head_dim + channel % head_dim);
  }
}

// No factor passes through the activations and the norm, whose weights all heads share.
void DescribeDeltaNetBlock(const DeltaShape& shape, StoredDeltaNet& delta_net, StoredBlock& block) {
  block.scorers = {block.readers.front()};
  block.feeding_norm = &delta_net.norm;
  for (int channel = 0; channel < shape.values(); ++channel) {
    block.feeder_outputs.push_back(channel % shape.value_dim);
  }
}

}  // namespace

StoredBlock MixerOf(StoredLayer& layer, const ModelSpec& spec) {
  StoredMixer& mixer = layer.mixer;
  StoredBlock block = {.norm = &mixer.norm, .writer = &mixer.output.value()};
  for (StoredLinear& linear : mixer.inputs) block.readers.push_back(&linear);
  switch (mixer.kind) {
    case Mixer::kAttention:
      DescribeAttentionBlock(spec.attention, block);
      break;
    case Mixer::kDeltaNet:
      DescribeDeltaNetBlock(spec.delta_net, mixer.delta_net, block);
      break;
  }
  return block;
}

StoredBlock FeedForwardOf(StoredLayer& layer, const ModelSpec& spec) {
  StoredBlock block = {.norm = &layer.ffn_norm, .writer = &layer.down.value()};
  if (layer.gate) block.readers.push_back(&*layer.gate);
  block.readers.push_back(&layer.up.value());
  // A factor passes through no other activation.
  if (layer.gate || spec.activation == Activation::kRelu) {
    block.feeder = block.readers.back();
    block.feeder_outputs.resize(block.feeder->matrix.outputs);
    std::iota(block.feeder_outputs.begin(), block.feeder_outputs.end(), 0);
  }
  return block;
}

StoredLayer WithMixerOnly(const StoredLayer& layer) {
  return {.prefix = layer.prefix, .mixer = layer.mixer};
}

StoredLayer WithFeedForwardOnly(const StoredLayer& layer) {
  return {.prefix = layer.prefix,
          .ffn_norm = layer.ffn_norm,
          .gate = layer.gate,
          .up = layer.up,
          .down = layer.down};
}

}  // namespace spillway
