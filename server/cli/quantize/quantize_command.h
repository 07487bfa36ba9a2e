#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "engine/quantize/output/output_format.h"
#include "engine/quantize/quantize_report.h"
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

struct QuantizeRun {
  std::string folder;
  std::chrono::duration<double> time{};
  bool needs_base = false;  // the result has no tokenizer
};

// A table of sizes and errors by role, then what the user should know and do next.
std::string SummarizeQuantizing(const QuantizeReport& report, const QuantizeRun& run);

}  // namespace spillway
