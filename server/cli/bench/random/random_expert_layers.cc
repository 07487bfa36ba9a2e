// Random layers whose routing is known: a logit is N(0, 1) for each token plus skew * N(0, 1) for
// each expert. Plain random layers collapse onto a few experts, so these differ in three ways.
//
// - Channel 0 of the residual stream holds 1 and nothing writes to it. The router's weights for
//   it are the experts' share of the logit.
// - Each query equals its key, so a token attends to itself. An average over the context would be
//   the same for all tokens, and would grow from layer to layer.
// - Each block's output is a fixed share of the stream, whose size is therefore known. Attention
//   has most of it: a linear map does not magnify rounding errors, and changing experts does.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "server/cli/bench/random/random_parts.h"
#include "server/cli/bench/random/random_tensors.h"

namespace spillway {
namespace {

// The gain of queries and keys. With heads of 128 a token then outweighs 32,768 others a
// hundredfold.
constexpr float kFocusGain = 1.2F;
// The variance of an expert's output at a gain of 1: mostly the mean square of SiLU on N(0, 1).
constexpr float kExpertPower = 0.39F;
// The chosen experts' squared weights add up to about this over top_k.
constexpr float kWeightConcentration = 1.4F;
// The mean square of a sigmoid, on about N(0, 1).
constexpr float kSigmoidPower = 0.3F;

TensorToWrite WithLeadingZeros(TensorToWrite tensor, size_t bytes) {
  tensor.fill = [fill = std::move(tensor.fill), end = bytes](size_t offset,
                                                             std::span<std::byte> piece) {
    fill(offset, piece);
    if (offset < end) std::memset(piece.data(), 0, std::min(end - offset, piece.size()));
  };
  return tensor;
}

// The runs that a tensor of the key's matrix falls into, such that repeating each repeats the
// heads.
size_t CountHeadRuns(const TensorToWrite& key, const RandomFormat& format, size_t kv_heads) {
  // A row of FP8's scales may serve several small heads.
  if (format.by_rows()) return std::min<size_t>(kv_heads, key.shape[0]);
  if (!format.hqq()) return key.shape[0] * kv_heads;
  if (key.name.ends_with(".W_q")) return kv_heads / 2;  // a byte spans both halves of the outputs
  return format.hqq_axis() == 1 ? kv_heads : 1;
}

TensorToWrite::Fill RepeatedRuns(const TensorToWrite& key, size_t runs, size_t repeats) {
  const size_t run_bytes = key.bytes() / runs;
  return [key, repeats, run_bytes](size_t offset, std::span<std::byte> piece) {
    std::vector<std::byte> source(key.bytes());
    key.fill(0, source);
    for (size_t done = 0; done < piece.size();) {
      const size_t run = (offset + done) / run_bytes / repeats;
      const size_t within = (offset + done) % run_bytes;
      const size_t count = std::min(run_bytes - within, piece.size() - done);
      std::memcpy(&piece[done], &source[run * run_bytes + within], count);
      done += count;
    }
  };
}

class ExpertLayerPlanner {
 public:
  explicit ExpertLayerPlanner(const ExpertLayerRequest& request)
      : request_(request),
        shape_(request.shape),
        modules_(request.modules),
        mixtral_(shape_.family == RandomFamily::kMixtral),
        layer_(fmt::format("{}layers.{}.", shape_.prefix(), request.index)),
        block_(layer_ + (mixtral_ ? "block_sparse_moe." : "mlp.")) {}

  Shard Plan() && {
    const RandomExperts& experts = shape_.experts;
    const float growth = (1 + experts.attention_share) * (1 + experts.experts_share);
    float variance = std::pow(growth, static_cast<float>(request_.index));
    shard_.push_back(modules_.Norm(layer_ + "input_layernorm.weight", shape_.hidden_size));
    if (shape_.attends(request_.index)) {
      AddAttention(variance * experts.attention_share);
    } else {
      const float deviation = std::sqrt(variance * experts.attention_share);
      AddOutputMatrix(AddLinearAttention(shape_, modules_, layer_, deviation, shard_));
    }
    variance *= 1 + experts.attention_share;
    AddRouter(variance);
    const float added = variance * experts.experts_share / (experts.shared_expert ? 2.0F : 1.0F);
    AddExperts(added);
    if (experts.shared_expert) AddSharedExpert(added);
    return std::move(shard_);
  }

 private:
  // Adds a matrix that writes to the residual. The constant channel's weights or scales are zero,
  // so nothing is added to it; HQQ's axis 0 shares those scales with a few other channels.
  void AddOutputMatrix(const RandomLinear& linear) {
    modules_.AddLinear(linear, shard_);
    const RandomFormat& format = modules_.format();
    if (format.by_rows()) {
      shard_.back() = WithLeadingZeros(shard_.back(), shard_.back().bytes() / linear.outputs);
      return;
    }
    const int leading = linear.inputs / (format.hqq_axis() == 1 ? format.group_size : 1);
    TensorToWrite& scales = shard_.back();
    scales = format.hqq() ? WithLeadingZeros(scales, leading * sizeof(uint16_t))
                          : WithFirstColumn(scales, {0});
  }

  // Where each query has a gate beside it, that equals the key too.
  void AddEqualQueriesAndKeys(const std::string& attention) {
    const auto plan = [&](const char* name, int heads) {
      Shard tensors;
      modules_.AddLinear(
          {attention + name, heads * shape_.head_dim, shape_.hidden_size, kFocusGain, attention},
          tensors);
      return tensors;
    };
    const Shard key = plan("k_proj", shape_.kv_heads);
    const int query_heads = shape_.query_outputs() / shape_.head_dim;
    Shard query = plan("q_proj", query_heads);
    for (size_t i = 0; i < key.size(); ++i) {
      if (query[i].shape.size() == 2) {
        const size_t runs = CountHeadRuns(key[i], modules_.format(), shape_.kv_heads);
        query[i].fill = RepeatedRuns(key[i], runs, query_heads / shape_.kv_heads);
      }
      shard_.insert(shard_.end(), {key[i], query[i]});
    }
  }

  void AddAttention(float output_variance) {
    const std::string attention = layer_ + "self_attn.";
    const int hidden = shape_.hidden_size;
    const int keys = shape_.kv_heads * shape_.head_dim;
    if (!mixtral_) {
      for (const char* norm : {"q_norm.weight", "k_norm.weight"}) {
        shard_.push_back(modules_.Norm(attention + norm, shape_.head_dim, kFocusGain));
      }
    }
    AddEqualQueriesAndKeys(attention);
    modules_.AddLinear({attention + "v_proj", keys, hidden, 1, attention}, shard_);
    const float power =
        kNormPower * kScalePower * kScalePower * (shape_.hybrid() ? kSigmoidPower : 1);
    const float gain = std::sqrt(output_variance / power);
    AddOutputMatrix(
        {attention + "o_proj", hidden, shape_.heads * shape_.head_dim, gain, attention + "heads"});
  }

  void AddRouter(float stream_variance) {
    const int hidden = shape_.hidden_size;
    const int count = shape_.experts.count;
    // This weight undoes the norm's division, so that the router sees a constant of 1.
    shard_.push_back(
        WithFirstColumn(modules_.Norm(layer_ + "post_attention_layernorm.weight", hidden),
                        {std::sqrt(stream_variance) - modules_.norm_centre()}));
    const std::string name = block_ + "gate.weight";
    const float deviation = 1 / std::sqrt(kNormPower * static_cast<float>(hidden));
    shard_.push_back(WithFirstColumn(
        modules_.Centred(name, {count, hidden}, deviation),
        NormalValues(DeriveSeed(request_.seed, name + ".skew"), count, request_.skew)));
  }

  void AddExpert(const std::string& expert, float gain) {
    const int hidden = shape_.hidden_size;
    const int width = shape_.ffn_size;
    for (const char* name : {mixtral_ ? "w1" : "gate_proj", mixtral_ ? "w3" : "up_proj"}) {
      modules_.AddLinear({expert + name, width, hidden, 1, expert}, shard_);
    }
    AddOutputMatrix(
        {expert + (mixtral_ ? "w2" : "down_proj"), hidden, width, gain, expert + "gated"});
  }

  void AddExperts(float output_variance) {
    const auto top_k = static_cast<float>(shape_.experts.top_k);
    const float gain = std::sqrt(output_variance * top_k / (kExpertPower * kWeightConcentration));
    for (int index = 0; index < shape_.experts.count; ++index) {
      AddExpert(fmt::format("{}experts.{}.", block_, index), gain);
    }
  }

  void AddSharedExpert(float output_variance) {
    const int hidden = shape_.hidden_size;
    AddExpert(block_ + "shared_expert.",
              std::sqrt(output_variance / (kExpertPower * kSigmoidPower)));
    shard_.push_back(modules_.Centred(block_ + "shared_expert_gate.weight", {1, hidden},
                                      1 / std::sqrt(static_cast<float>(hidden))));
  }

  const ExpertLayerRequest& request_;
  const RandomShape& shape_;
  const RandomModules& modules_;
  bool mixtral_;
  std::string layer_;
  std::string block_;
  Shard shard_;
};

}  // namespace

Shard PlanExpertLayer(const ExpertLayerRequest& request) {
  return ExpertLayerPlanner(request).Plan();
}

}  // namespace spillway
