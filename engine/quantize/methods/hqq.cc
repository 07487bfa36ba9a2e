
#include <numeric>
#include <utility>

#include "engine/quantize/methods/methods.h"
#include "engine/quantize/methods/slabs.h"
#include "kernels/cpu/cpu_device.h"

namespace spillway {
namespace {

// Here no group continues from one output to the next.
absl::StatusOr<QuantizedMatrix> RunHqq(Device& device, const Unquantized& source) {
  return QuantizeInSlabs(device, source, {}, [&](const WeightSlab& slab) {
    device.solver()->Run(HqqFitOp{slab.groups, slab.weights, slab.levels});
    slab.RoundToNearest(*device.solver());
  });
}

// Restores the shape of a matrix that was quantized with one HQQ group in each output.
QuantizedMatrix Unflattened(const QuantizedMatrix& flat, int outputs, int inputs) {
  QuantizedMatrix result = {.outputs = outputs,
                            .inputs = inputs,
                            .bits = flat.bits,
                            .group_size = std::gcd(inputs, flat.inputs)};
  const size_t stride = outputs;
  const auto words = AllocateShared<uint32_t>(result.code_rows() * stride);
  result.codes = words;
  result.scales.resize(result.groups() * stride);
  result.zeros.resize(result.scales.size());
  int group = 0;
  int place = 0;
  for (int output = 0; output < outputs; ++output) {
    uint32_t* word = words.get() + output;
    uint64_t pending = 0;
    int pending_bits = 0;
    for (size_t piece = 0; std::cmp_less(piece, result.groups()); ++piece) {
      result.scales[piece * stride + output] = flat.scales[group];
      result.zeros[piece * stride + output] = flat.zeros[group];
      for (const int end = place + result.group_size; place < end; ++place) {
        if (pending_bits >= 32) {
          *word = static_cast<uint32_t>(pending);
          word += stride;
          pending >>= 32;
          pending_bits -= 32;
        }
        pending |= uint64_t{flat.code(place, group)} << pending_bits;
        pending_bits += flat.bits;
      }
      group += place / flat.inputs;
      place %= flat.inputs;
    }
    *word = static_cast<uint32_t>(pending);
    if (pending_bits > 32) word[stride] = static_cast<uint32_t>(pending >> 32);
  }
  return result;
}

DenseMatrix AsDense(const Matrix& matrix) {
  if (const auto* dense = std::get_if<DenseMatrix>(&matrix)) return *dense;
  const size_t inputs = InputsOf(matrix);
  const auto values = AllocateShared<float>(OutputsOf(matrix) * inputs);
  for (int output = 0; output < OutputsOf(matrix); ++output) {
    DecodeRow(matrix, output, values.get() + output * inputs);
  }
  return {OutputsOf(matrix), InputsOf(matrix), DType::kF32, values};
}

}  // namespace

absl::StatusOr<Quantized> QuantizeByHqq(Device& device, const Unquantized& source) {
  const DenseMatrix& dense = source.matrix;
  const int size = source.precision.group_size;
  if (size == kOneGroup || dense.inputs % size == 0) {
    SPILLWAY_ASSIGN_OR_RETURN(QuantizedMatrix matrix, RunHqq(device, source));
    return Quantized{std::move(matrix)};
  }
  const int64_t weights = int64_t{dense.outputs} * dense.inputs;
  if (weights % size != 0) {
    return InvalidArgument("HQQ's groups of {} do not divide its {} weights", size, weights);
  }
  Unquantized flat = source;
  flat.matrix.outputs = static_cast<int>(weights / size);
  flat.matrix.inputs = size;
  SPILLWAY_ASSIGN_OR_RETURN(const QuantizedMatrix groups, RunHqq(device, flat));
  return Quantized{Unflattened(groups, dense.outputs, dense.inputs)};
}

absl::StatusOr<QuantizedMatrix> QuantizeHqqOnCpu(const Matrix& matrix, int bits, int group_size) {
  // Several loader threads call this at once, and each needs a device queue of its own.
  thread_local const auto device = OpenCpuDevice({.threads = 1});
  SPILLWAY_RETURN_IF_ERROR(device.status());
  return RunHqq(**device, {AsDense(matrix), {bits, group_size}, {.scale_type = DType::kF32}});
}

}  // namespace spillway
