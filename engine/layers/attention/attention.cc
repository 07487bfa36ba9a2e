#include "engine/layers/attention/attention.h"

#include <utility>

namespace spillway {
namespace {

class Attention final : public Mixer {
 public:
  explicit Attention(AttentionSpec spec) : spec_(std::move(spec)) {}

  void Find(const std::string& prefix, WeightFinder& finder, StoredMixer& mixer) const override {
    const ModuleNames& names = finder.names;
    const RequiredBiases& biases = finder.architecture.biases;
    const int hidden = finder.spec.hidden_size;
    const auto input = [&](std::string_view role, const std::string& name, int outputs) {
      mixer.inputs.push_back(finder.Projection(role, prefix + name, outputs, hidden, biases.qkv));
    };
    // The first release of QUICK fused the three matrices in any family.
    constexpr const char* kFusedByQuick = "self_attn.qkv_proj";
    const std::string fused =
        finder.lookup.AnyStartsWith(prefix + kFusedByQuick + ".") ? kFusedByQuick : names.fused_qkv;
    if (fused.empty()) {
      input("query", names.query, query_width());
      input("key", names.key, key_width());
      input("value", names.value, key_width());
    } else {
      input("qkv", fused, widths().projected);
      mixer.inputs.back().fused_outputs = {query_width(), key_width(), key_width()};
    }
    if (!names.query_norm.empty()) {
      mixer.vectors = {finder.Norm(prefix + names.query_norm, spec_.heads.head_dim),
                       finder.Norm(prefix + names.key_norm, spec_.heads.head_dim)};
    }
    mixer.output = finder.Projection("output", prefix + names.attention_output, hidden,
                                     widths().output, biases.attention_output);
  }

  // The output is an average of values, gated or not, so a scale on a value passes through.
  void DescribeBlock(StoredMixer& /*mixer*/, StoredBlock& block) const override {
    block.scorers = block.readers;
    if (block.scorers.size() > 1) block.scorers.pop_back();
    block.feeder = block.readers.back();
    const auto [heads, kv_heads, head_dim] = spec_.heads;
    const int first_value = block.feeder->matrix.outputs - key_width();
    for (int channel = 0; channel < heads * head_dim; ++channel) {
      const int kv_head = channel / head_dim / (heads / kv_heads);
      block.feeder_outputs.push_back(first_value + kv_head * head_dim + channel % head_dim);
    }
  }

  void Upload(const MixerWeights& source, LinearParts inputs, KvFormat kv_format,
              WeightUploader& uploader, DeviceMixer& mixer) const override {
    uploader.PutSideBySide(source.norm, inputs, mixer.inputs);
    mixer.vectors.resize(kVectorCount);
    mixer.vectors[kFrequencies] = uploader.PutVector<float>(spec_.rotary.frequencies);
    if (!source.vectors.empty()) {
      mixer.vectors[kQueryNorm] = uploader.PutVector<float>(source.vectors[kQueryNorm].weight);
      mixer.vectors[kKeyNorm] = uploader.PutVector<float>(source.vectors[kKeyNorm].weight);
    } else if (kv_format == KvFormat::kInt8) {
      mixer.vectors[kKeyOffsets] = uploader.PutVector<float>(KeyOffsets(inputs[1]->bias));
    }
    // Attention averages cached values, which all fit float16, and a gate only shrinks them.
    mixer.output =
        uploader.Put(*source.output, {.input_fits_half = true, .input_is_ordered = true});
  }

  int AddToCache(KvShape& cache) const override {
    // A page has one head shape for all its layers.
    SPILLWAY_CHECK(cache.layers == 0 || (cache.heads.kv_heads == spec_.heads.kv_heads &&
                                         cache.heads.head_dim == spec_.heads.head_dim));
    cache.heads = spec_.heads;
    return cache.layers++;
  }

  [[nodiscard]] MixerWidths widths() const override {
    const int output = spec_.heads.heads * spec_.heads.head_dim;
    return {.projected = query_width() + 2 * key_width(),
            .extra = spec_.gated ? output + 2 * key_width() : 0,  // the same without the gates
            .output = output};
  }

  [[nodiscard]] size_t WorkspaceBytes(const Device& device, const StepShape& step) const override {
    return device.AttentionWorkspace(spec_.heads, step.sequences);
  }

  void Queue(const StepContext& step, const DeviceMixer& mixer, const MixerBuffers& buffers,
             const Rows& output) const override {
    const int rows = step.shape.rows;
    const HeadShape& heads = spec_.heads;
    const KvLayer cache = step.cache.layer(mixer.cache_layer);
    float* projected = buffers.projected.In(step.scratch);
    float* qkv = spec_.gated ? buffers.extra.In(step.scratch) : projected;
    if (spec_.gated) {
      step.device.Run(
          StripGatesOp{.rows = rows, .shape = heads, .projected = projected, .qkv = qkv});
    }
    const RopeKvOp rope = {.rows = rows,
                           .shape = heads,
                           .qkv = qkv,
                           .query_norm = mixer.vectors[kQueryNorm].get(),
                           .key_norm = mixer.vectors[kKeyNorm].get(),
                           .norm_epsilon = step.spec.norm_epsilon,
                           .rotary_dim = 2 * static_cast<int>(spec_.rotary.frequencies.size()),
                           .frequencies = mixer.vectors[kFrequencies].get(),
                           .rotary_scale = spec_.rotary.scale,
                           .adjacent_pairs = spec_.rotary.adjacent_pairs,
                           .positions = step.positions,
                           .row_pages = step.row_pages,
                           .cache = cache,
                           .key_offsets = mixer.vectors[kKeyOffsets].get()};
    const AttentionOp attention = {.rows = rows,
                                   .sequence_count = step.shape.sequences,
                                   .single_row_sequences = step.shape.single_row_sequences,
                                   .max_rows = step.shape.max_rows,
                                   .shape = heads,
                                   .scale = spec_.scale,
                                   .window = spec_.window,
                                   .qkv = qkv,
                                   .sequences = step.sequences,
                                   .pages = step.pages,
                                   .cache = cache,
                                   .output_places = mixer.output_places.get(),
                                   .output = output,
                                   .workspace = step.workspace};
    step.device.RunPair(rope, attention);
    if (spec_.gated) {
      step.device.Run(ApplyGatesOp{.rows = rows,
                                   .shape = heads,
                                   .projected = projected,
                                   .places = attention.output_places,
                                   .attended = output});
    }
  }

 private:
  // A checkpoint has the first two or neither. The others are computed for the device.
  enum Vector { kQueryNorm, kKeyNorm, kFrequencies, kKeyOffsets, kVectorCount };

  [[nodiscard]] int query_width() const {
    return (spec_.gated ? 2 : 1) * spec_.heads.heads * spec_.heads.head_dim;
  }
  [[nodiscard]] int key_width() const { return spec_.heads.kv_heads * spec_.heads.head_dim; }

  // What RopeKvOp may subtract from keys before it rounds them to 8 bits. A key bias can be a
  // hundred times the rest of a key (Qwen2), which would leave the other channels of its group only
  // a step or two. In the channels that RoPE hardly rotates, the bias is nearly the same in every
  // key.
  [[nodiscard]] std::vector<float> KeyOffsets(std::vector<float> key_bias) const {
    // Pairs get an offset if they rotate by at most a radian in 4,096 tokens. Until then the offset
    // shrinks the bias; later it at worst doubles it.
    constexpr float kFastestFrequency = 1.0F / 4096;
    const RotarySpec& rotary = spec_.rotary;
    const size_t pairs = rotary.frequencies.size();
    for (size_t i = 0; i < key_bias.size(); ++i) {
      const size_t channel = i % spec_.heads.head_dim;
      if (channel >= 2 * pairs) continue;
      const float frequency =
          rotary.frequencies[rotary.adjacent_pairs ? channel / 2 : channel % pairs];
      key_bias[i] *= frequency <= kFastestFrequency ? rotary.scale : 0;
    }
    return key_bias;
  }

  AttentionSpec spec_;
};

}  // namespace

std::shared_ptr<const Mixer> MakeMixerOfKind(const AttentionSpec& spec) {
  return std::make_shared<Attention>(spec);
}

}  // namespace spillway
