#pragma once

#include "engine/quantize/pipeline/calibration.h"
#include "engine/quantize/pipeline/channel_scaling.h"
#include "engine/quantize/pipeline/matrix_quantizer.h"

namespace spillway {

// Quantizes layers in order by GPTQ or AWQ, a block at a time. Each block is first run to gather
// statistics, then quantized and run again, so that the next block sees the errors that it will see
// when served.
class CalibratedLayers {
 public:
  CalibratedLayers(const ModelSpec& spec, Calibration& calibration, MatrixQuantizer& quantizer)
      : spec_(spec),
        calibration_(calibration),
        quantizer_(quantizer),
        scaler_{quantizer.device, quantizer.plan, quantizer.pool},
        scales_(quantizer.plan.format.method == Method::kAwq) {}

  absl::Status Quantize(int index, StoredLayer layer);

  [[nodiscard]] int rounded_experts() const { return rounded_experts_; }

 private:
  absl::Status QuantizeMixer(const LayerSpec& spec, StoredLayer& layer);
  // `owns_norm` says that no other block reads the norm, so AWQ may still scale it.
  absl::Status QuantizeFeedForward(StoredLayer block, const TokenList& tokens, bool owns_norm);
  absl::Status QuantizeExperts(StoredLayer& layer);
  absl::Status ScaleExpertsNorm(StoredLayer& layer);
  absl::StatusOr<std::vector<float>> ScaleNorm(StoredVector& norm,
                                               std::span<StoredLinear* const> readers,
                                               InputStatistics& inputs);
  absl::Status QuantizeBlock(const StoredBlock& block, BlockStatistics statistics);

  const ModelSpec& spec_;
  Calibration& calibration_;
  MatrixQuantizer& quantizer_;
  ChannelScaler scaler_;
  bool scales_;
  int rounded_experts_ = 0;
};

}  // namespace spillway
