#include "engine/quantize/pipeline/calibrated_layers.h"

#include <algorithm>

#include "engine/layers/feed_forward/feed_forward.h"
#include "engine/layers/mixer.h"

namespace spillway {
namespace {

// All experts read one norm. AWQ searches its factors on a sample of about this many weights.
constexpr size_t kSampledExpertWeights = size_t{1} << 27;
constexpr size_t kMostSampledExperts = 16;

// With fewer tokens, the Hessian has so low a rank that fitting to it harms all other inputs.
size_t LeastExpertTokens(const ModelSpec& spec) {
  return std::max(32, std::max(spec.hidden_size, spec.experts.width) / 8);
}

absl::Status WriteNorm(const StoredVector& norm, ResultWriter& results) {
  SPILLWAY_RETURN_IF_ERROR(results.AddTensor(norm.module + ".weight", norm.weight.value()));
  return norm.bias ? results.AddTensor(norm.module + ".bias", *norm.bias) : absl::OkStatus();
}

StoredLayer WithMixerOnly(const StoredLayer& layer) { return {.mixer = layer.mixer}; }

StoredLayer WithFeedForwardOnly(const StoredLayer& layer) {
  const StoredFeedForward& ffn = layer.ffn;
  return {.ffn = {.norm = ffn.norm, .gate = ffn.gate, .up = ffn.up, .down = ffn.down}};
}

}  // namespace

absl::Status CalibratedLayers::Quantize(int index, StoredLayer layer) {
  calibration_.StartLayer(index);
  if (spec_.parallel_blocks) calibration_.StartParallelBlocks();
  SPILLWAY_RETURN_IF_ERROR(QuantizeMixer(spec_.layers[index], layer));
  if (layer.ffn.router) {
    if (!spec_.parallel_blocks) calibration_.StartParallelBlocks();
    SPILLWAY_RETURN_IF_ERROR(QuantizeExperts(layer));
  } else {
    const bool owns_norm = layer.ffn.norm.module != layer.mixer.norm.module;
    SPILLWAY_RETURN_IF_ERROR(
        QuantizeFeedForward(WithFeedForwardOnly(layer), calibration_.all_tokens(), owns_norm));
  }
  calibration_.EndParallelBlocks();
  return absl::OkStatus();
}

absl::Status CalibratedLayers::QuantizeMixer(const LayerSpec& spec, StoredLayer& layer) {
  const TokenList& tokens = calibration_.all_tokens();
  const StoredBlock block = MixerBlock(spec, layer.mixer);
  SPILLWAY_ASSIGN_OR_RETURN(BlockStatistics statistics,
                            calibration_.Observe(BlockKind::kMixer, WithMixerOnly(layer), tokens));
  if (scales_) {
    const bool shares_norm = layer.ffn.norm.module == layer.mixer.norm.module;
    std::vector<StoredLinear*> readers = block.readers;
    if (shares_norm) {
      std::ranges::copy(FeedForwardBlock(spec_, layer.ffn).readers, std::back_inserter(readers));
    }
    SPILLWAY_RETURN_IF_ERROR(ScaleNorm(*block.norm, readers, statistics.input).status());
    if (shares_norm) layer.ffn.norm = layer.mixer.norm;
  }
  SPILLWAY_RETURN_IF_ERROR(QuantizeBlock(block, std::move(statistics)));
  return calibration_.Apply(BlockKind::kMixer, WithMixerOnly(layer), tokens);
}

absl::Status CalibratedLayers::QuantizeFeedForward(StoredLayer block, const TokenList& tokens,
                                                   bool owns_norm) {
  const StoredBlock parts = FeedForwardBlock(spec_, block.ffn);
  if (parts.writer->use == MatrixUse::kRoutedExpert && tokens.size() < LeastExpertTokens(spec_)) {
    ++rounded_experts_;
    SPILLWAY_RETURN_IF_ERROR(quantizer_.Quantize(LinearsOf(block), nullptr));
  } else {
    SPILLWAY_ASSIGN_OR_RETURN(BlockStatistics statistics,
                              calibration_.Observe(BlockKind::kFeedForward, block, tokens));
    if (scales_ && owns_norm) {
      SPILLWAY_RETURN_IF_ERROR(ScaleNorm(*parts.norm, parts.readers, statistics.input).status());
    }
    SPILLWAY_RETURN_IF_ERROR(QuantizeBlock(parts, std::move(statistics)));
  }
  return calibration_.Apply(BlockKind::kFeedForward, block, tokens);
}

absl::Status CalibratedLayers::QuantizeExperts(StoredLayer& layer) {
  if (scales_) SPILLWAY_RETURN_IF_ERROR(ScaleExpertsNorm(layer));
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<TokenList> routed, calibration_.Route(layer));
  std::vector routers = {&layer.ffn.router.value()};
  if (layer.ffn.shared_expert_gate) {
    routers.push_back(&*layer.ffn.shared_expert_gate);
    SPILLWAY_ASSIGN_OR_RETURN(const TokenList tokens, calibration_.RouteToShared(layer));
    SPILLWAY_RETURN_IF_ERROR(QuantizeFeedForward(WithFeedForwardOnly(layer), tokens, false));
  }
  SPILLWAY_RETURN_IF_ERROR(quantizer_.Quantize(routers, nullptr));
  for (size_t expert = 0; expert < routed.size(); ++expert) {
    SPILLWAY_RETURN_IF_ERROR(
        QuantizeFeedForward(ExpertAsLayer(layer, layer.experts[expert]), routed[expert], false));
  }
  return absl::OkStatus();
}

absl::Status CalibratedLayers::ScaleExpertsNorm(StoredLayer& layer) {
  const StoredLayer router = {.ffn = {.norm = layer.ffn.norm, .router = layer.ffn.router}};
  SPILLWAY_ASSIGN_OR_RETURN(
      BlockStatistics statistics,
      calibration_.Observe(BlockKind::kRouter, router, calibration_.all_tokens()));
  std::vector<StoredLinear*> readers;
  for (auto* linear :
       {&layer.ffn.gate, &layer.ffn.up, &layer.ffn.router, &layer.ffn.shared_expert_gate}) {
    if (*linear) readers.push_back(&**linear);
  }
  const size_t affordable = kSampledExpertWeights / 2 / spec_.hidden_size / spec_.experts.width;
  std::vector<StoredLayer> sample(
      std::clamp<size_t>(affordable, 1, std::min(kMostSampledExperts, layer.experts.size())));
  for (size_t i = 0; i < sample.size(); ++i) {
    sample[i] = ExpertAsLayer(layer, layer.experts[i * layer.experts.size() / sample.size()]);
    std::ranges::copy(FeedForwardBlock(spec_, sample[i].ffn).readers, std::back_inserter(readers));
  }
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<float> factors,
                            ScaleNorm(layer.ffn.norm, readers, statistics.input));
  for (StoredExpert& expert : layer.experts) {
    scaler_.ScaleInputs(expert.gate, factors);
    scaler_.ScaleInputs(expert.up, factors);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<float>> CalibratedLayers::ScaleNorm(
    StoredVector& norm, std::span<StoredLinear* const> readers, InputStatistics& inputs) {
  absl::StatusOr<std::vector<float>> factors = scaler_.ScaleNorm(norm, readers, inputs);
  SPILLWAY_RETURN_IF_ERROR(WithModuleName(factors.status(), "what reads " + norm.module));
  for (StoredLinear* reader : readers) scaler_.ScaleInputs(reader->matrix, *factors);
  SPILLWAY_RETURN_IF_ERROR(WriteNorm(norm, quantizer_.results));
  return factors;
}

absl::Status CalibratedLayers::QuantizeBlock(const StoredBlock& block, BlockStatistics statistics) {
  InputStatistics& inner = statistics.inner.value();
  if (scales_) {
    SPILLWAY_RETURN_IF_ERROR(
        WithModuleName(scaler_.ScaleInner(block, inner), block.writer->matrix.module));
    if (block.feeding_norm != nullptr) {
      SPILLWAY_RETURN_IF_ERROR(WriteNorm(*block.feeding_norm, quantizer_.results));
    }
  }
  SPILLWAY_RETURN_IF_ERROR(quantizer_.Quantize(block.readers, &statistics.input, block.scorers));
  return quantizer_.Quantize({&block.writer, 1}, &inner);
}

}  // namespace spillway
