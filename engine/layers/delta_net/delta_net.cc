#include "engine/layers/delta_net/delta_net.h"

#include <cmath>
#include <limits>

#include "base/message_text.h"
#include "engine/layers/config_keys.h"

namespace spillway {
namespace {

DeltaShape ReadDeltaShape(const ConfigFile& config) {
  constexpr std::string_view kKeyHeads = "linear_num_key_heads";
  const DeltaShape shape = {
      .key_heads = config.Int(kKeyHeads, 1, kMaxHeads).value_or(16),
      .value_heads = config.Int("linear_num_value_heads", 1, kMaxHeads).value_or(32),
      .key_dim = config.Int("linear_key_head_dim", 1, kMaxDeltaHeadDim).value_or(128),
      .value_dim = config.Int("linear_value_head_dim", 1, kMaxDeltaHeadDim).value_or(128),
      .conv_taps = config.Int("linear_conv_kernel_dim", 1, kMaxConvTaps).value_or(4)};
  if (shape.value_heads % shape.key_heads != 0) {
    config.Reject(kKeyHeads, fmt::format("is {}; it must divide the {} value heads",
                                         shape.key_heads, shape.value_heads));
  }
  const std::string gate = config.LowerCase("output_gate_type").value_or("silu");
  if (gate != "silu" && gate != "swish") {
    config.Reject("output_gate_type",
                  fmt::format("\"{}\" is not supported; use a model with silu", Excerpt(gate)));
  }
  return shape;
}

class DeltaNet final : public Mixer {
 public:
  explicit DeltaNet(const DeltaShape& shape) : shape_(shape) {}

  void Find(const std::string& layer, WeightFinder& finder, StoredMixer& mixer) const override {
    const std::string prefix = layer + "linear_attn.";
    const int hidden = finder.spec.hidden_size;
    const int channels = shape_.conv_channels();
    mixer.inputs = {finder.Projection("delta qkv", prefix + "in_proj_qkv", channels, hidden),
                    finder.Projection("delta z", prefix + "in_proj_z", shape_.values(), hidden),
                    finder.NarrowLinear("delta b", prefix + "in_proj_b", shape_.value_heads),
                    finder.NarrowLinear("delta a", prefix + "in_proj_a", shape_.value_heads)};
    mixer.output = finder.Projection("delta output", prefix + "out_proj", hidden, shape_.values());

    const std::string conv = prefix + "conv1d.weight";
    // MLX also shifts the norms' weights, which no shape would show.
    if (const Tensor* stored = finder.lookup.Peek(conv);
        stored != nullptr && shape_.conv_taps > 1 &&
        stored->shape == TensorShape{channels, shape_.conv_taps, 1}) {
      finder.lookup.Refuse(
          InvalidArgument("{} is in MLX's layout; use a copy for transformers", conv));
    }
    mixer.vectors.resize(kVectorCount);
    mixer.vectors[kConvWeights].weight = finder.Floats(conv, {channels, 1, shape_.conv_taps});
    mixer.vectors[kDecayRates].weight = finder.Floats(prefix + "A_log", {shape_.value_heads});
    mixer.vectors[kStepBiases].weight = finder.Floats(prefix + "dt_bias", {shape_.value_heads});
    // This norm is never centred on zero, even where the model's others are.
    mixer.vectors[kNorm] = {prefix + "norm",
                            finder.Floats(prefix + "norm.weight", {shape_.value_dim})};
  }

  // An AWQ scale cannot cross the nonlinearities, so the output norm's weights absorb it. All
  // heads share them.
  void DescribeBlock(StoredMixer& mixer, StoredBlock& block) const override {
    block.scorers = {block.readers.front()};
    block.feeding_norm = &mixer.vectors[kNorm];
    for (int channel = 0; channel < shape_.values(); ++channel) {
      block.feeder_outputs.push_back(channel % shape_.value_dim);
    }
  }

  void Upload(const MixerWeights& source, LinearParts inputs, KvFormat /*kv_format*/,
              WeightUploader& uploader, DeviceMixer& mixer) const override {
    uploader.PutSideBySide(source.norm, inputs, mixer.inputs);
    // A checkpoint has the convolution by channel and the rates' logarithms. The op wants the
    // convolution by tap, and the rates themselves.
    std::vector<VectorWeights> vectors = source.vectors;
    const size_t taps = shape_.conv_taps;
    for (size_t i = 0; const float weight : source.vectors[kConvWeights].weight) {
      vectors[kConvWeights].weight[i % taps * shape_.conv_channels() + i / taps] = weight;
      ++i;
    }
    for (float& rate : vectors[kDecayRates].weight) rate = std::exp(rate);
    for (const VectorWeights& vector : vectors) {
      mixer.vectors.push_back(uploader.PutVector<float>(vector.weight));
    }
    // The output gate, z, is unbounded, so this matrix's input may overflow float16.
    mixer.output = uploader.Put(*source.output, {.input_is_ordered = true});
  }

  int AddToCache(KvShape& cache) const override {
    // A state gives each of its layers the same room.
    SPILLWAY_CHECK(cache.state_layers == 0 || cache.state_layer_bytes == shape_.state_bytes());
    cache.state_layer_bytes = shape_.state_bytes();
    return cache.state_layers++;
  }

  [[nodiscard]] MixerWidths widths() const override {
    return {.projected = RoundUp(shape_.projected_width(), 4), .output = shape_.values()};
  }

  [[nodiscard]] size_t WorkspaceBytes(const Device& device, const StepShape& step) const override {
    return device.DeltaNetWorkspace(shape_, step.rows, step.sequences);
  }

  void Queue(const StepContext& step, const DeviceMixer& mixer, const MixerBuffers& buffers,
             const Rows& output) const override {
    step.device.Run(DeltaNetOp{.rows = step.shape.rows,
                               .sequence_count = step.shape.sequences,
                               .single_row_sequences = step.shape.single_row_sequences,
                               .max_rows = step.shape.max_rows,
                               .shape = shape_,
                               .activation = step.spec.activation,
                               .projected = buffers.projected.In(step.scratch),
                               .stride = widths().projected,
                               .conv_weights = mixer.vectors[kConvWeights].get(),
                               .decay_rates = mixer.vectors[kDecayRates].get(),
                               .step_biases = mixer.vectors[kStepBiases].get(),
                               .norm = mixer.vectors[kNorm].get(),
                               .norm_epsilon = step.spec.norm_epsilon,
                               .sequences = step.sequences,
                               .states = step.states,
                               .state_layer = step.cache.state_layer(mixer.cache_layer),
                               .output_places = mixer.output_places.get(),
                               .output = output,
                               .workspace = step.workspace});
  }

 private:
  enum Vector { kConvWeights, kDecayRates, kStepBiases, kNorm, kVectorCount };

  DeltaShape shape_;
};

}  // namespace

void ApplyDeltaNetLayers(const ConfigFile& config, ModelSpec& spec) {
  const std::vector<bool> listed = FindLayersOfType(config, "linear_attention", spec.layers.size());
  const size_t interval =
      config.Has("layer_types")
          ? 1
          : config.Int("full_attention_interval", 1, std::numeric_limits<int>::max()).value_or(4);
  for (size_t layer = 0; layer < spec.layers.size(); ++layer) {
    if (listed[layer] || (layer + 1) % interval != 0) {
      spec.layers[layer].mixer = DeltaNetSpec{ReadDeltaShape(config)};
    }
  }
}

std::shared_ptr<const Mixer> MakeMixerOfKind(const DeltaNetSpec& spec) {
  return std::make_shared<DeltaNet>(spec.shape);
}

}  // namespace spillway
