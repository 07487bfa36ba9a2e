#pragma once

#include <optional>
#include <string>

#include "engine/quantize/output/output_format.h"
#include "server/cli/corpus/windows.h"
#include "server/cli/loading/model_flags.h"

namespace spillway {

struct QuantizeFlags {
  ModelFlags model;
  std::string out;
  std::optional<Method> method;
  std::optional<double> damping;
  bool symmetric = false;
  bool asymmetric = false;
  QuantizeOptions options;  // the command adds the flags above, and the threads
  std::string calibration;
  int calibration_windows = 128;
  std::optional<int> window_tokens;
};

// Writes a quantized copy of a model, and prints a summary.
absl::Status RunQuantize(const QuantizeFlags& flags);

}  // namespace spillway
