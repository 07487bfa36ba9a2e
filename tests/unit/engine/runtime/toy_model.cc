#include "tests/unit/engine/runtime/toy_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "engine/formats/block_types.h"
#include "tests/unit/support/random_blocks.h"

namespace spillway {
namespace {

class WeightMaker {
 public:
  explicit WeightMaker(ToyEncoding encoding) : encoding_(encoding) {}

  std::vector<float> Values(size_t count, float mean, float spread) {
    std::vector<float> values(count);
    for (float& value : values)
      value = std::uniform_real_distribution(mean - spread, mean + spread)(random_);
    return values;
  }

  DenseMatrix Dense(int outputs, int inputs, float spread) {
    const std::vector<float> values = Values(static_cast<size_t>(outputs) * inputs, 0, spread);
    const auto halves = AllocateShared<uint16_t>(values.size());
    FromFloats(values.data(), values.size(), DType::kF16, halves.get());
    return {outputs, inputs, DType::kF16, halves};
  }

  BlockMatrix Blocks(const BlockEncoding& encoding, int outputs, int inputs, float spread) {
    return RandomBlockMatrix(encoding, outputs, inputs, 2 * spread, block_random_);
  }

  // Matrices with the same `input_name` read the same values.
  LinearWeights Linear(int outputs, int inputs, char input_name, float gain = 1) {
    const float spread = gain * 1.5F / std::sqrt(static_cast<float>(inputs));
    const std::vector<float> bias =
        input_name == 'a' ? Values(outputs, 0, 0.3F) : std::vector<float>();
    if (encoding_ == ToyEncoding::kDense) return {Dense(outputs, inputs, spread), bias};
    if (encoding_ == ToyEncoding::kBlocks) {
      return {Blocks(BlockTypeNamed("IQ4_XS"), outputs, inputs, spread), bias};
    }
    QuantizedMatrix matrix = {.outputs = outputs, .inputs = inputs, .bits = 4, .group_size = 32};
    const size_t words = static_cast<size_t>(matrix.code_rows()) * outputs;
    const auto codes = AllocateShared<uint32_t>(words);
    std::generate_n(codes.get(), words, std::ref(random_));
    matrix.codes = codes;
    matrix.scales = Values(words / 4, spread / 8, spread / 32);
    matrix.zeros = Values(words / 4, 7.5F, 1);
    if (encoding_ == ToyEncoding::kOutputGroups && input_name != 'd') {
      matrix.axis = GroupAxis::kOutputs;
    } else if (encoding_ != ToyEncoding::kPlainOrder) {
      matrix.input_order.resize(inputs);
      std::iota(matrix.input_order.begin(), matrix.input_order.end(), 0);
      std::mt19937 order(encoding_ == ToyEncoding::kSharedOrders ? input_name : random_());
      std::ranges::shuffle(matrix.input_order, order);
    }
    return {matrix, bias};
  }

  VectorWeights Norm(int width, bool has_bias) {
    return {Values(width, 1, 0.3F), Values(has_bias ? width : 0, 0, 0.2F)};
  }

 private:
  ToyEncoding encoding_;
  std::mt19937 random_{7};
  Random block_random_{7};
};

}  // namespace

ToyModel::ToyModel(const ToyOptions& options) : options_(options) {
  constexpr int kHidden = 96;
  constexpr int kFfn = 160;
  constexpr int kHeadDim = 64;
  const bool gpt2 = options.like_gpt2;
  const bool blocks = options.encoding == ToyEncoding::kBlocks;
  spec_ = {.family = "Toy",
           .vocab_size = 101,
           .hidden_size = kHidden,
           .ffn_size = kFfn,
           .max_context = gpt2 ? 128 : 8192,
           .norm = gpt2 ? NormKind::kLayer : NormKind::kRms,
           .norm_epsilon = 1e-5F,
           .activation = gpt2 ? Activation::kRelu : Activation::kSilu};
  AttentionSpec attention = {.heads = {.heads = 2, .kv_heads = gpt2 ? 2 : 1, .head_dim = kHeadDim},
                             .scale = 0.125F};
  for (int pair = 0; !gpt2 && pair < kHeadDim / 2; ++pair) {
    attention.rotary.frequencies.push_back(std::pow(0.75F, static_cast<float>(pair)));
  }
  spec_.layers.push_back({.mixer = attention});
  attention.scale = 0.1F;
  attention.window = options.window;
  spec_.layers.push_back({.mixer = attention});
  WeightMaker make(options.encoding);
  outer_ = {.embedding = make.Dense(spec_.vocab_size, kHidden, 0.3F),
            .final_norm = make.Norm(kHidden, gpt2)};
  if (gpt2) {
    outer_.position_embedding = make.Dense(spec_.max_context, kHidden, 0.3F);
  } else if (blocks) {
    outer_.embedding = make.Blocks(BlockTypeNamed("Q6_K"), spec_.vocab_size, kHidden, 0.3F);
  } else {
    outer_.head = LinearWeights{make.Dense(spec_.vocab_size, kHidden, 0.3F)};
  }
  const int queries = attention.heads.heads * kHeadDim;
  const int keys = attention.heads.kv_heads * kHeadDim;
  while (layers_.size() < spec_.layers.size()) {
    layers_.push_back(
        {.mixer = {.norm = make.Norm(kHidden, gpt2),
                   .inputs = {make.Linear(queries, kHidden, 'a'), make.Linear(keys, kHidden, 'a'),
                              make.Linear(keys, kHidden, 'a')},
                   .output = make.Linear(kHidden, queries, 'o')},
         .ffn = {.norm = make.Norm(kHidden, gpt2),
                 .up = make.Linear(kFfn, kHidden, 'f', options.ffn_gain),
                 .down = make.Linear(kHidden, kFfn, 'd', 1 / options.ffn_gain)}});
    if (!gpt2) layers_.back().ffn.gate = make.Linear(kFfn, kHidden, 'f');
    if (blocks) {
      layers_.back().mixer.inputs[2].matrix =
          make.Blocks(BlockTypeNamed("Q6_K"), keys, kHidden, 0.15F);
    }
  }
  if (options.experts == 0) return;
  spec_.experts = {options.experts, options.experts - 1, kFfn, false};
  for (size_t index = 0; index < layers_.size(); ++index) {
    spec_.layers[index].has_experts = true;
    layers_[index].ffn.router = make.Linear(options.experts, kHidden, 'r', 3);
    if (index == 1)
      layers_[index].ffn.shared_expert_gate = LinearWeights{make.Dense(1, kHidden, 0.2F)};
    std::generate_n(std::back_inserter(experts_.emplace_back()), options.experts, [&] {
      return ExpertWeights{make.Linear(kFfn, kHidden, 'f').matrix,
                           make.Linear(kFfn, kHidden, 'f').matrix,
                           make.Linear(kHidden, kFfn, 'd').matrix};
    });
    if (!blocks || index == 0) continue;
    for (ExpertWeights& expert : experts_.back()) {
      expert.up = make.Blocks(BlockTypeNamed("Q8_0"), kFfn, kHidden, 0.15F);
    }
  }
}

ExpertEncoding ToyModel::EncodingOfExperts(int layer) const {
  if (options_.encoding == ToyEncoding::kBlocks) {
    const auto& [gate, up, down] = experts_[layer][0];
    const auto packed = [](const Matrix& matrix) {
      return PackedEncoding{.block = std::get<BlockMatrix>(matrix).encoding};
    };
    ExpertEncoding encoding = {packed(gate), packed(down)};
    if (packed(up) != packed(gate)) encoding.up = packed(up);
    return encoding;
  }
  const PackedEncoding packed = {options_.encoding == ToyEncoding::kDense ? 16 : 4, 32};
  return {packed, packed, options_.encoding == ToyEncoding::kSharedOrders};
}

}  // namespace spillway
