#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/quantize/output/output_format.h"

namespace spillway {

// Totals for all matrices with one role, such as "query" or "expert down".
struct RoleReport {
  std::string role;
  int packed = 0;
  int dense = 0;  // routers, the head, and what is too narrow for the layout
  size_t source_bytes = 0;
  size_t written_bytes = 0;
  // Relative errors of the packed matrices. The output error is measured on the calibration text.
  double mean_weight_error = 0;
  double worst_weight_error = 0;
  std::optional<double> mean_output_error;
};

struct QuantizeReport {
  OutputFormat format;
  std::vector<RoleReport> roles;
  size_t source_bytes = 0;  // of all tensors
  size_t written_bytes = 0;
  int experts = 0;
  int rounded_experts = 0;  // too few calibration tokens were routed to them
  int damped_hessians = 0;  // they needed more damping than was asked for
};

}  // namespace spillway
