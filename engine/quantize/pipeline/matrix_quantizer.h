#pragma once

#include <span>

#include "engine/quantize/pipeline/progress.h"
#include "engine/quantize/pipeline/recorder.h"

namespace spillway {

// Applies the plan's method to matrices that share an input, and records the results.
struct MatrixQuantizer {
  // Afterwards the matrices read as they were written. Without `inputs`, a method that needs them
  // only rounds. AWQ does not clip the `scorers`.
  absl::Status Quantize(std::span<StoredLinear* const> linears, const InputStatistics* inputs,
                        std::span<StoredLinear* const> scorers = {});

  Device& device;
  const QuantizePlan& plan;
  ThreadPool& pool;
  Recorder& recorder;
  StageProgress& progress;
  int damped_hessians = 0;

 private:
  absl::Status QuantizeTogether(std::span<StoredLinear* const> linears,
                                std::span<const Unquantized> originals,
                                const InputStatistics& inputs);
  absl::Status Keep(StoredLinear& linear, const Unquantized& original, Quantized result);
};

// Says where a quantizer's complaint about weights or activations arose.
absl::Status BlameModule(const absl::Status& status, const std::string& module);

}  // namespace spillway
