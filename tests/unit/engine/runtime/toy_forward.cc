// The decoder with no batching, paging, fusion or device: what the engine must agree with.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/unit/engine/runtime/toy_model.h"

namespace spillway {
namespace {

using Table = std::vector<std::vector<double>>;  // [position][channel]

Table Apply(const LinearWeights& linear, const Table& inputs) {
  Table outputs(inputs.size());
  std::vector<float> row(InputsOf(linear.matrix));
  for (int output = 0; output < OutputsOf(linear.matrix); ++output) {
    DecodeRow(linear.matrix, output, row.data());
    const double bias = linear.bias.empty() ? 0 : linear.bias[output];
    for (size_t p = 0; p < inputs.size(); ++p) {
      outputs[p].push_back(std::inner_product(row.begin(), row.end(), inputs[p].begin(), bias));
    }
  }
  return outputs;
}

Table Normalised(const ModelSpec& spec, const VectorWeights& norm, Table table) {
  for (std::vector<double>& row : table) {
    const double sum = std::accumulate(row.begin(), row.end(), 0.0);
    for (double& value : row) value -= spec.norm == NormKind::kLayer ? sum / spec.hidden_size : 0;
    const double squares = std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] *= norm.weight[i] / std::sqrt(squares / spec.hidden_size + spec.norm_epsilon);
      row[i] += norm.bias.empty() ? 0 : norm.bias[i];
    }
  }
  return table;
}

Table Rotated(const AttentionSpec& spec, Table table) {
  const size_t pairs = spec.rotary.frequencies.size();
  for (size_t p = 0; p < table.size(); ++p) {
    for (size_t head = 0; head < table[p].size(); head += spec.heads.head_dim) {
      for (size_t i = 0; i < pairs; ++i) {
        const double angle = static_cast<double>(p) * spec.rotary.frequencies[i];
        const double x = table[p][head + i];
        const double y = table[p][head + i + pairs];
        table[p][head + i] = x * std::cos(angle) - y * std::sin(angle);
        table[p][head + i + pairs] = y * std::cos(angle) + x * std::sin(angle);
      }
    }
  }
  return table;
}

Table Attended(const AttentionSpec& layer, const Table& queries, const Table& keys,
               const Table& values) {
  const HeadShape& shape = layer.heads;
  const int dim = shape.head_dim;
  Table outputs(queries.size(), std::vector<double>(queries[0].size()));
  for (int p = 0; p < std::ssize(queries); ++p) {
    for (int head = 0; head < shape.heads; ++head) {
      const int kv = head / (shape.heads / shape.kv_heads) * dim;
      double total = 0;
      for (int q = p; q >= 0 && (layer.window == 0 || p - q < layer.window); --q) {
        double score = 0;
        for (int i = 0; i < dim; ++i) score += queries[p][head * dim + i] * keys[q][kv + i];
        const double weight = std::exp(score * layer.scale);
        total += weight;
        for (int i = 0; i < dim; ++i) outputs[p][head * dim + i] += weight * values[q][kv + i];
      }
      for (int i = 0; i < dim; ++i) outputs[p][head * dim + i] /= total;
    }
  }
  return outputs;
}

Table Hidden(const FeedForwardWeights& layer, const Table& input) {
  Table hidden = Apply(*layer.up, input);
  const Table gates = layer.gate ? Apply(*layer.gate, input) : Table();
  for (size_t p = 0; p < hidden.size(); ++p) {
    for (size_t i = 0; i < hidden[p].size(); ++i) {
      hidden[p][i] = layer.gate ? hidden[p][i] * gates[p][i] / (1 + std::exp(-gates[p][i]))
                                : std::max(hidden[p][i], 0.0);
    }
  }
  return hidden;
}

void AddTo(Table& sums, const Table& addends) {
  for (size_t p = 0; p < sums.size(); ++p) {
    for (size_t i = 0; i < sums[p].size(); ++i) sums[p][i] += addends[p][i];
  }
}

Table Mixed(const FeedForwardWeights& layer, const std::vector<ExpertWeights>& experts,
            const Table& input) {
  Table weights = Apply(*layer.router, input);
  for (std::vector<double>& row : weights) {
    double total = 0;
    for (double& weight : row) total += weight = std::exp(weight);
    for (double& weight : row) weight /= total;
    *std::ranges::min_element(row) = 0;
  }
  Table sums(input.size(), std::vector<double>(input[0].size()));
  const auto add = [&](const FeedForwardWeights& block, auto weight_at) {
    const Table outputs = Apply(*block.down, Hidden(block, input));
    for (size_t p = 0; p < sums.size(); ++p) {
      for (size_t i = 0; i < sums[p].size(); ++i) sums[p][i] += weight_at(p) * outputs[p][i];
    }
  };
  for (size_t index = 0; index < experts.size(); ++index) {
    const ExpertWeights& expert = experts[index];
    add({.gate = LinearWeights{expert.gate},
         .up = LinearWeights{expert.up},
         .down = LinearWeights{expert.down}},
        [&](size_t p) { return weights[p][index]; });
  }
  if (layer.shared_expert_gate) {
    const Table gates = Apply(*layer.shared_expert_gate, input);
    add(layer, [&](size_t p) { return 1 / (1 + std::exp(-gates[p][0])); });
  }
  return sums;
}

Table RowsOf(const Matrix& matrix, std::span<const int32_t> indices) {
  Table table;
  std::vector<float> row(InputsOf(matrix));
  for (const int32_t index : indices) {
    DecodeRow(matrix, index, row.data());
    table.emplace_back(row.begin(), row.end());
  }
  return table;
}

}  // namespace

Table ToyModel::Logprobs(std::span<const int32_t> tokens) const {
  Table residual = RowsOf(outer_.embedding, tokens);
  std::vector<int32_t> positions(tokens.size());
  std::iota(positions.begin(), positions.end(), 0);
  if (outer_.position_embedding) AddTo(residual, RowsOf(*outer_.position_embedding, positions));
  for (size_t index = 0; index < layers_.size(); ++index) {
    const LayerWeights& layer = layers_[index];
    const AttentionSpec& attention = spec_.layers[index].attention();
    const Table input = Normalised(spec_, layer.mixer.norm, residual);
    const Table attended =
        Attended(attention, Rotated(attention, Apply(layer.mixer.inputs[0], input)),
                 Rotated(attention, Apply(layer.mixer.inputs[1], input)),
                 Apply(layer.mixer.inputs[2], input));
    AddTo(residual, Apply(*layer.mixer.output, attended));
    const Table normed = Normalised(spec_, layer.ffn.norm, residual);
    AddTo(residual, layer.ffn.router ? Mixed(layer.ffn, experts_[index], normed)
                                     : Apply(*layer.ffn.down, Hidden(layer.ffn, normed)));
  }
  Table logits = Apply(outer_.head.value_or(LinearWeights{outer_.embedding}),
                       Normalised(spec_, outer_.final_norm, residual));
  for (std::vector<double>& row : logits) {
    double total = 0;
    for (const double logit : row) total += std::exp(logit);
    for (double& logit : row) logit -= std::log(total);
  }
  return logits;
}

}  // namespace spillway
