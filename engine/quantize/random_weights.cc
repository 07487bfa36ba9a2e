#include "engine/quantize/random_weights.h"

#include <cmath>
#include <numbers>

#include "engine/quantize/random_tensors.h"

namespace spillway {
namespace {

// What a block adds to the residual stream, as a share of its own activations' size.
constexpr float kResidualGain = 0.5F;
constexpr float kLogitDeviation = 0.5F;

struct RandomLinear {
  std::string module;
  int outputs = 0;
  int inputs = 0;
  float gain = 1;          // of the output's deviation over the input's
  std::string input_name;  // act-order sorts by the input, so its readers share one permutation
};

class RandomPlanner {
 public:
  RandomPlanner(const RandomShape& shape, const RandomFormat& format, uint64_t seed)
      : shape_(shape), format_(format), seed_(seed) {}

  [[nodiscard]] TensorToWrite Table(const std::string& module) const {
    return Centred(module + ".weight", {shape_.vocab_size, shape_.hidden_size}, 1);
  }

  // Its random signs keep a tied head from favouring the token that went in.
  [[nodiscard]] TensorToWrite FinalNorm() const {
    const float deviation = kLogitDeviation / std::sqrt(static_cast<float>(shape_.hidden_size));
    return Centred("model.norm.weight", {shape_.hidden_size}, deviation);
  }

  [[nodiscard]] Shard Layer(int index) const {
    const std::string layer = fmt::format("model.layers.{}.", index);
    const std::string attention = layer + "self_attn.";
    const std::string ffn = layer + "mlp.";
    const int hidden = shape_.hidden_size;
    const int keys = hidden / shape_.heads * shape_.kv_heads;
    Shard shard;
    for (const char* norm : {"input_layernorm.weight", "post_attention_layernorm.weight"}) {
      shard.push_back(Uniform(layer + norm, {hidden}, 0.8F, 1.2F));
    }
    for (const auto& [name, outputs] :
         {std::pair{"q_proj", hidden}, std::pair{"k_proj", keys}, std::pair{"v_proj", keys}}) {
      AddLinear({attention + name, outputs, hidden, 1, attention}, shard);
      shard.push_back(Centred(attention + name + ".bias", {outputs}, 0.05F));
    }
    AddLinear({attention + "o_proj", hidden, hidden, kResidualGain, attention + "heads"}, shard);
    AddLinear({ffn + "gate_proj", shape_.ffn_size, hidden, 1, ffn}, shard);
    AddLinear({ffn + "up_proj", shape_.ffn_size, hidden, 1, ffn}, shard);
    AddLinear({ffn + "down_proj", hidden, shape_.ffn_size, kResidualGain, ffn + "gated"}, shard);
    return shard;
  }

 private:
  [[nodiscard]] TensorToWrite Uniform(const std::string& name, TensorShape shape, float least,
                                      float most) const {
    return {name, "F16", std::move(shape), UniformHalves(DeriveSeed(seed_, name), least, most)};
  }

  [[nodiscard]] TensorToWrite Centred(const std::string& name, TensorShape shape,
                                      float deviation) const {
    const float reach = std::numbers::sqrt3_v<float> * deviation;
    return Uniform(name, std::move(shape), -reach, reach);
  }

  void AddLinear(const RandomLinear& linear, Shard& shard) const {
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
    shard.push_back(
        Uniform(linear.module + ".scales", {groups, outputs}, 0.75F * scale, 1.25F * scale));
  }

  RandomShape shape_;
  RandomFormat format_;
  uint64_t seed_;
};

}  // namespace

std::vector<Shard> PlanRandomWeights(const RandomShape& shape, const RandomFormat& format,
                                     uint64_t seed) {
  const RandomPlanner planner(shape, format, seed);
  std::vector<Shard> shards;
  shards.push_back({planner.Table("model.embed_tokens"), planner.FinalNorm()});
  if (!shape.tied_head) shards.push_back({planner.Table("lm_head")});
  for (int layer = 0; layer < shape.layers; ++layer) shards.push_back(planner.Layer(layer));
  return shards;
}

}  // namespace spillway
