#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "engine/quantize/methods/precision.h"

namespace spillway {

enum class OutputLayout : uint8_t { kGptq, kGptqV2, kAwqGemm, kHqq };

// How a whole checkpoint is written.
struct OutputFormat {
  Method method = Method::kRtn;
  OutputLayout layout = OutputLayout::kGptq;
  Precision layers;
  Precision experts;  // routed ones
  bool act_order = false;
  bool symmetric = false;
  double damping = 0;
  DType model_type = DType::kF16;  // of the dense tensors
};

// "GPTQ", "GPTQ v2", "AWQ GEMM", "HQQ"
const char* NameOf(OutputLayout layout);
// "rtn"
const char* NameOf(Method method);

GridRules RulesOf(const OutputFormat& format);

// The precision at which other programs can read such a matrix in this layout. It is `wanted`,
// except that HQQ takes the nearest smaller group where that one does not divide the weights.
// Nothing means that the matrix is too narrow or too odd, and stays dense.
std::optional<Precision> FitPrecision(OutputLayout layout, int outputs, int inputs,
                                      Precision wanted);

// The total size of a packed matrix's tensors.
size_t PackedBytes(const OutputFormat& format, int outputs, int inputs, Precision precision);

}  // namespace spillway
