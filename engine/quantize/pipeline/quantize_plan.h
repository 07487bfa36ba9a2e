#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/quantize/output/output_format.h"
#include "engine/quantize/pipeline/source_parts.h"
#include "engine/quantize/quantize_options.h"

namespace spillway {

// Everything that is decided before any weight is read.
struct QuantizePlan {
  OutputFormat format;
  bool narrows_floats = false;  // the source is float32, and the result float16
  size_t bytes = 0;             // of the result, roughly
  size_t layer_weights = 0;
  std::vector<std::string> warnings;

  // Returns nothing if the matrix stays dense.
  [[nodiscard]] std::optional<Precision> PrecisionOf(const StoredLinear& linear) const;
};

// Refuses a plan that would pack nothing. `source_type` is that of the embedding.
absl::StatusOr<QuantizePlan> PlanQuantizing(const SourceParts& source, DType source_type,
                                            const QuantizeOptions& options);

}  // namespace spillway
