#pragma once

#include <span>

#include "engine/quantize/pipeline/result_writer.h"
#include "engine/quantize/pipeline/stage_progress.h"

namespace spillway {

// Applies the plan's method to matrices that share an input, and writes the results.
struct MatrixQuantizer {
  // Afterwards, reading a matrix gives its quantized weights. Without `inputs`, GPTQ and AWQ only
  // round. AWQ does not clip the matrices in `scorers`.
  absl::Status Quantize(std::span<StoredLinear* const> linears, const InputStatistics* inputs,
                        std::span<StoredLinear* const> scorers = {});

  Device& device;
  const QuantizePlan& plan;
  ThreadPool& pool;
  ResultWriter& results;
  StageProgress& progress;
  int damped_hessians = 0;

 private:
  absl::Status QuantizeTogether(std::span<StoredLinear* const> linears,
                                std::span<const Unquantized> originals,
                                const InputStatistics& inputs);
  absl::Status Commit(StoredLinear& linear, const Unquantized& original, Quantized result);
};

// Adds the module's name and a remedy to a method's InvalidArgument. Other errors pass unchanged.
absl::Status WithModuleName(const absl::Status& status, const std::string& module);

}  // namespace spillway
