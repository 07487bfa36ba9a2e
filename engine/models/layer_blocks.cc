#include "engine/models/layer_blocks.h"

#include <numeric>

namespace spillway {

StoredBlock MixerOf(StoredLayer& layer, const ModelSpec& spec) {
  StoredBlock block = {.norm = &layer.attention_norm,
                       .writer = &layer.attention_output.value(),
                       .feeder = &layer.qkv.back()};
  for (StoredLinear& linear : layer.qkv) block.readers.push_back(&linear);
  block.scorers = block.readers;
  if (block.scorers.size() > 1) block.scorers.pop_back();

  const auto [heads, kv_heads, head_dim] = spec.attention;
  const int first_value = block.feeder->matrix.outputs - kv_heads * head_dim;
  for (int channel = 0; channel < heads * head_dim; ++channel) {
    const int kv_head = channel / head_dim / (heads / kv_heads);
    block.feeder_outputs.push_back(first_value + kv_head * head_dim + channel % head_dim);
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
  return {.prefix = layer.prefix,
          .attention_norm = layer.attention_norm,
          .qkv = layer.qkv,
          .query_norm = layer.query_norm,
          .key_norm = layer.key_norm,
          .attention_output = layer.attention_output};
}

StoredLayer WithFeedForwardOnly(const StoredLayer& layer) {
  return {.prefix = layer.prefix,
          .ffn_norm = layer.ffn_norm,
          .gate = layer.gate,
          .up = layer.up,
          .down = layer.down};
}

}  // namespace spillway
