#include "engine/quantize/pipeline/calibration.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "engine/quantize/pipeline/host_weights.h"
#include "kernels/reference/reference_ops.h"

namespace spillway {

absl::Status Calibration::Embed(const StoredModel& model, const TokenWindows& windows) {
  SPILLWAY_ASSIGN_OR_RETURN(runner_, BlockRunner::Create(device_, spec_));
  SPILLWAY_ASSIGN_OR_RETURN(const Matrix table, model.embedding.read());
  std::optional<Matrix> positions;
  if (model.position_embedding) {
    SPILLWAY_ASSIGN_OR_RETURN(positions, model.position_embedding->read());
  }
  for (const std::vector<int32_t>& window : windows) {
    window_sizes_.push_back(window.size());
    for (size_t i = 0; i < window.size(); ++i) all_tokens_.push_back({all_tokens_.size()});
  }
  const size_t width = spec_.hidden_size;
  residual_.resize(all_tokens_.size() * width);
  std::vector<float> offset(width);
  for (float* row = residual_.data(); const std::vector<int32_t>& window : windows) {
    for (int position = 0; position < std::ssize(window); ++position, row += width) {
      DecodeRow(table, window[position], row);
      for (float& value : std::span(row, width)) value *= spec_.embedding_scale;
      if (!positions) continue;
      DecodeRow(*positions, position, offset.data());
      std::transform(row, row + width, offset.begin(), row, std::plus());
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<BlockStatistics> Calibration::Observe(BlockKind kind, const StoredLayer& block,
                                                     const TokenList& tokens) {
  BlockStatistics statistics;
  SPILLWAY_ASSIGN_OR_RETURN(statistics.input, InputStatistics::Create(device_, spec_.hidden_size));
  StoredLayer observed = block;
  if (auto& writer = kind == BlockKind::kMixer ? observed.mixer.output : observed.ffn.down) {
    SPILLWAY_ASSIGN_OR_RETURN(statistics.inner,
                              InputStatistics::Create(device_, writer->matrix.inputs));
    // The device may reorder a quantized matrix's inputs, and the statistics need the true order.
    if (!writer->matrix.format.dense()) {
      SPILLWAY_ASSIGN_OR_RETURN(DenseMatrix dense, ReadDense(writer->matrix, pool_));
      ReplaceMatrix(writer->matrix, std::move(dense));
    }
  }
  const BlockObserver observer = {
      .input = [&](const Rows& values, int rows) { statistics.input.Add(values, rows); },
      .inner = [&](const Rows& values, int rows) { statistics.inner.value().Add(values, rows); }};
  SPILLWAY_RETURN_IF_ERROR(Run(kind, observed, tokens, &observer, nullptr));
  return statistics;
}

absl::Status Calibration::Apply(BlockKind kind, const StoredLayer& block, const TokenList& tokens) {
  const size_t width = spec_.hidden_size;
  return Run(kind, block, tokens, nullptr, [&](const WeightedToken& token, const float* output) {
    float* row = &residual_[token.index * width];
    const float weight = token.weight;
#pragma omp simd
    for (size_t i = 0; i < width; ++i) row[i] += weight * output[i];
  });
}

absl::StatusOr<std::vector<TokenList>> Calibration::Route(const StoredLayer& layer) {
  const ExpertSpec& experts = spec_.experts;
  std::vector<Choice> choices(all_tokens_.size() * experts.top_k);
  const auto choose = [&](const WeightedToken& token, const float* logits) {
    reference::Route({.rows = 1,
                      .experts = experts.count,
                      .top_k = experts.top_k,
                      .normalise_weights = experts.normalise_weights,
                      .logits = logits,
                      .choices = &choices[token.index * experts.top_k]});
  };
  const StoredLayer router = {.ffn = {.norm = layer.ffn.norm, .router = layer.ffn.router}};
  SPILLWAY_RETURN_IF_ERROR(Run(BlockKind::kRouter, router, all_tokens_, nullptr, choose));
  std::vector<TokenList> lists(experts.count);
  for (size_t i = 0; i < choices.size(); ++i) {
    lists[choices[i].expert].push_back({i / experts.top_k, choices[i].weight});
  }
  return lists;
}

absl::StatusOr<TokenList> Calibration::RouteToShared(const StoredLayer& layer) {
  TokenList tokens = all_tokens_;
  const auto weigh = [&](const WeightedToken& token, const float* logit) {
    tokens[token.index].weight = 1 / (1 + std::exp(-*logit));
  };
  const StoredLayer gate = {
      .ffn = {.norm = layer.ffn.norm, .router = layer.ffn.shared_expert_gate}};
  SPILLWAY_RETURN_IF_ERROR(Run(BlockKind::kRouter, gate, all_tokens_, nullptr, weigh));
  return tokens;
}

absl::Status Calibration::Run(BlockKind kind, const StoredLayer& block, const TokenList& tokens,
                              const BlockObserver* observer, const OutputCallback& take) {
  if (tokens.empty()) return absl::OkStatus();
  {
    SPILLWAY_ASSIGN_OR_RETURN(const LayerWeights weights, ReadStoredLayer(block));
    SPILLWAY_RETURN_IF_ERROR(runner_->Load(kind, layer_, weights));
  }
  const bool mixes = kind == BlockKind::kMixer;
  const float* source = frozen_.empty() ? residual_.data() : frozen_.data();
  const size_t width = spec_.hidden_size;
  const size_t output_width = runner_->output_width();
  const WeightedToken* next = tokens.data();
  for (const size_t size : mixes ? window_sizes_ : std::vector{tokens.size()}) {
    for (size_t done = 0; done < size;) {
      const int rows = static_cast<int>(std::min<size_t>(size - done, BlockRunner::kMaxRows));
      pool_.ForEachRow(rows, spec_.hidden_size, [&](int row) {
        std::copy_n(source + next[row].index * width, width, runner_->input() + row * width);
      });
      SPILLWAY_RETURN_IF_ERROR(runner_->Run(mixes ? static_cast<int>(done) : 0, rows, observer));
      if (observer == nullptr) {
        pool_.ForEachRow(rows, spec_.hidden_size,
                         [&](int row) { take(next[row], runner_->output() + row * output_width); });
      }
      SPILLWAY_RETURN_IF_ERROR(progress_.Report());
      done += rows;
      next += rows;
    }
  }
  runner_->Unload();
  return absl::OkStatus();
}

}  // namespace spillway
