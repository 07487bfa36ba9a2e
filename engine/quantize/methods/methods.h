#pragma once

// The quantizers. Each takes and returns host memory, computes on the device, and has finished on
// return. Weights or statistics that are not finite, and weights too large for the rules' scales,
// are InvalidArgument. A device without the memory is ResourceExhausted.

#include <optional>
#include <span>
#include <vector>

#include "engine/quantize/methods/input_statistics.h"
#include "engine/quantize/methods/precision.h"
#include "kernels/api/device.h"

namespace spillway {

struct Unquantized {
  DenseMatrix matrix;
  Precision precision;
  GridRules rules;
};

struct Quantized {
  QuantizedMatrix matrix;
  // |(W - Q) x| / |W x| over the calibration inputs, where there are any.
  std::optional<double> output_error;
};

// Rounds each weight to the nearest level of a grid that spans its group.
absl::StatusOr<Quantized> QuantizeByRounding(Device& device, const Unquantized& source);

// Half-quadratic quantization (Badri and Shaji, 2023). It needs no calibration: each group's scale
// spans its range, and its real-valued zero is tuned against an error measure that tolerates
// outliers. As in HQQ's files, groups continue from one output to the next, so their size must
// divide the number of weights. The result has groups of gcd(inputs, group size), some with equal
// grids.
absl::StatusOr<Quantized> QuantizeByHqq(Device& device, const Unquantized& source);

// The same method on the calling thread, for quantizing a model as it loads. Groups end where an
// output does, and scales stay float32. Fails only for weights that are not finite.
absl::StatusOr<QuantizedMatrix> QuantizeHqqOnCpu(const Matrix& matrix, int bits, int group_size);

struct GptqSettings {
  bool act_order = false;
  double damping = 0.01;  // as a share of the Hessian's mean diagonal
};

struct GptqResult {
  std::vector<Quantized> matrices;
  double damping = 0;  // more than was asked for, if the Hessian needed it
};

// `readers` are the matrices that read one input. They share its Hessian, and so its act-order.
absl::StatusOr<GptqResult> QuantizeByGptq(Device& device, std::span<const Unquantized> readers,
                                          const InputStatistics& inputs,
                                          const GptqSettings& settings);

// Returns AWQ's factor for each input channel: the readers' columns are to be multiplied by it, and
// the input divided. `ties` is empty, or numbers the channels so that equal numbers get equal
// factors. Factors lie between 1/32 and 32. Only a sample of a large matrix's outputs is read.
absl::StatusOr<std::vector<float>> SearchAwqScales(Device& device,
                                                   std::span<const Unquantized> readers,
                                                   const InputStatistics& inputs,
                                                   std::span<const int> ties = {});

// Rounds to the nearest level. With `clip`, each group's range is first narrowed as far as that
// lessens its error on the inputs.
absl::StatusOr<Quantized> QuantizeByAwq(Device& device, const Unquantized& source,
                                        const InputStatistics& inputs, bool clip);

}  // namespace spillway
