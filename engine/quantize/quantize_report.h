#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/quantize/output/output_format.h"

namespace spillway {

// The matrices with one job, such as "query" or "expert down".
struct RoleReport {
  std::string role;
  int packed = 0;
  int dense = 0;  // routers, the head, and what is too narrow for the layout
  size_t source_bytes = 0;
  size_t written_bytes = 0;
  // Of the packed ones. Errors are relative: in the weights, and in the outputs on calibration.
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
  int rounded_experts = 0;  // calibration barely reached them
  int damped_hessians = 0;  // they needed more damping than was asked for
};

}  // namespace spillway
