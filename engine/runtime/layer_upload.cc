#include "engine/runtime/layer_upload.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "engine/runtime/fusion.h"
#include "engine/runtime/key_offsets.h"

namespace spillway {
namespace {

// The last output is repeated up to `least_outputs`.
LinearWeights Joined(LinearParts parts, size_t least_outputs = 0) {
  std::vector<int32_t> all;
  for (const LinearWeights* part : parts) all.resize(all.size() + OutputsOf(part->matrix));
  std::iota(all.begin(), all.end(), 0);
  all.resize(std::max(all.size(), least_outputs), all.back());
  return SelectOutputs(parts, all);
}

// As one matrix if they are encoded alike.
void PutSideBySide(const NormWeights& norm, LinearParts parts, WeightUploader& uploader,
                   DeviceMixer& mixer) {
  if (CanSelectOutputs(parts)) {
    mixer.inputs.push_back(uploader.PutAfter(norm, Joined(parts)));
    return;
  }
  for (const LinearWeights* part : parts) mixer.inputs.push_back(uploader.PutAfter(norm, *part));
}

void PutAttention(const MixerWeights& source, LinearParts inputs, WeightUploader& uploader,
                  DeviceMixer& mixer) {
  PutSideBySide(source.norm, inputs, uploader, mixer);
  mixer.query_norm = uploader.PutVector<float>(source.query_norm);
  mixer.key_norm = uploader.PutVector<float>(source.key_norm);
  // Attention averages cached values, which all fit float16, and a gate only shrinks them.
  mixer.output = uploader.Put(source.output, {.input_fits_half = true, .input_is_ordered = true});
}

void PutDeltaNet(const MixerWeights& source, LinearParts inputs, WeightUploader& uploader,
                 DeviceMixer& mixer) {
  if (CanSelectOutputs(inputs)) {
    PutSideBySide(source.norm, inputs, uploader, mixer);
  } else {
    // Most quantizers pack qkv and z, and leave b and a dense.
    PutSideBySide(source.norm, inputs.first(2), uploader, mixer);
    PutSideBySide(source.norm, inputs.last(2), uploader, mixer);
  }
  const DeltaNetWeights& weights = source.delta_net;
  mixer.delta_net = {.conv_weights = uploader.PutVector<float>(weights.conv_weights),
                     .decay_rates = uploader.PutVector<float>(weights.decay_rates),
                     .step_biases = uploader.PutVector<float>(weights.step_biases),
                     .norm = uploader.PutVector<float>(weights.norm)};
  // Nothing bounds z, so the input may not fit float16.
  mixer.output = uploader.Put(source.output, {.input_is_ordered = true});
}

DeviceMixer PutMixer(const MixerWeights& source, const ModelSpec& spec, Mixer kind,
                     KvFormat kv_format, WeightUploader& uploader) {
  DeviceMixer mixer{.norm = uploader.Put(source.norm),
                    .output_places = uploader.PutInputPlaces(source.output.matrix)};
  std::vector<const LinearWeights*> inputs;
  inputs.reserve(source.inputs.size());
  for (const LinearWeights& input : source.inputs) inputs.push_back(&input);
  switch (kind) {
    case Mixer::kAttention:
      PutAttention(source, inputs, uploader, mixer);
      if (kv_format == KvFormat::kInt8)
        mixer.key_offsets = uploader.PutVector<float>(KeyOffsets(spec, source));
      break;
    case Mixer::kDeltaNet:
      PutDeltaNet(source, inputs, uploader, mixer);
      break;
  }
  return mixer;
}

// Where it can, this computes the hidden channels in the order that `down` reads them.
void PutFeedForward(const LayerWeights& source, WeightUploader& uploader, DeviceLayer& layer) {
  layer.gated = source.gate.has_value();
  std::vector parts = {&source.up};
  if (source.gate) parts.insert(parts.begin(), &*source.gate);
  const int width = OutputsOf(source.up.matrix);
  const std::span<const int32_t> down_order = InputOrderOf(source.down.matrix);
  const bool fused = layer.gated && CanSelectOutputs(parts);
  const bool reordered =
      !down_order.empty() && std::ranges::all_of(parts, [](const LinearWeights* part) {
        return CanSelectOutputs({&part, 1});
      });
  if (fused) {
    std::vector<int32_t> picks;
    for (int place = 0; place < width; ++place) {
      const int32_t channel = reordered ? down_order[place] : place;
      picks.insert(picks.end(), {channel, width + channel});
    }
    layer.ffn_input.push_back(uploader.PutAfter(source.ffn_norm, SelectOutputs(parts, picks)));
  } else if (const auto both =
                 source.gate ? InterleaveOutputGroups(*source.gate, source.up) : std::nullopt) {
    layer.ffn_input.push_back(uploader.PutAfter(source.ffn_norm, *both));
  } else {
    for (const LinearWeights* part : parts) {
      layer.ffn_input.push_back(
          reordered ? uploader.PutAfter(source.ffn_norm, SelectOutputs({&part, 1}, down_order))
                    : uploader.PutAfter(source.ffn_norm, *part));
    }
  }
  layer.down = uploader.Put(source.down, {.input_is_ordered = reordered});
}

void PutRouter(const LinearWeights& router, const LayerWeights& source, WeightUploader& uploader,
               DeviceLayer& layer) {
  if (source.shared_expert_gate) {
    layer.has_shared_expert = true;
    const std::array parts = {&router, &*source.shared_expert_gate};
    if (CanSelectOutputs(parts)) {
      const int outputs = GatedRouterOutputs(OutputsOf(router.matrix));
      layer.router = uploader.PutAfter(source.ffn_norm, Joined(parts, outputs));
      return;
    }
    layer.separate_shared_gate.push_back(uploader.PutAfter(source.ffn_norm, *parts[1]));
  }
  layer.router = uploader.PutAfter(source.ffn_norm, router);
}

}  // namespace

DeviceLayer PutLayer(const LayerWeights& source, const ModelSpec& spec, int index,
                     KvFormat kv_format, WeightUploader& uploader) {
  DeviceLayer layer;
  if (!source.mixer.inputs.empty()) {
    layer.mixer = PutMixer(source.mixer, spec, spec.layers[index].mixer, kv_format, uploader);
  }
  layer.ffn_norm = uploader.Put(source.ffn_norm);
  if (source.router) PutRouter(*source.router, source, uploader, layer);
  if (OutputsOf(source.down.matrix) > 0) PutFeedForward(source, uploader, layer);
  return layer;
}

}  // namespace spillway
