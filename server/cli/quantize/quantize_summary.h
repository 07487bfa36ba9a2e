#pragma once

#include <chrono>
#include <string>

#include "engine/quantize/quantize_report.h"

namespace spillway {

struct QuantizeRun {
  std::string folder;
  std::chrono::duration<double> time{};
  bool needs_base = false;  // the result has no tokenizer
};

// A table of sizes and errors by role, then what the user should know and do next.
std::string SummarizeQuantizing(const QuantizeReport& report, const QuantizeRun& run);

}  // namespace spillway
