#include "engine/quantize/methods/output_error.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/quantize/methods/solver_memory.h"

namespace spillway {

void QueueEnergies(Solver& solver, Plane hessian, RowGroups groups, Plane vectors, Plane scratch,
                   Plane energies) {
  // H is symmetric, so of one large group's blocks, those below the diagonal can count twice.
  const bool one_group = groups.size >= groups.rows;
  const int block = one_group ? RoundUp(CeilDiv(groups.rows, 8), 192) : groups.size;
  solver.Run(GemmOp{.rows = groups.rows,
                    .columns = groups.columns,
                    .depth = groups.rows,
                    .left = hessian.rows(),
                    .right = vectors.rows(),
                    .result = scratch,
                    .block_size = block});
  for (int end = block; one_group && end < groups.rows; end += block) {
    solver.Run(GemmOp{.rows = block,
                      .columns = groups.columns,
                      .depth = groups.rows - end,
                      .left = hessian.From(end, end - block).rows(),
                      .right = vectors.From(end).rows(),
                      .result = scratch.From(end - block),
                      .factor = 2,
                      .accumulate = true});
  }
  solver.Run(DotOp{groups, vectors, scratch, energies});
}

int64_t SampledIndex(int sample, int samples, int64_t count) {
  const int64_t first = sample * count / samples;
  const int64_t share = (sample + 1) * count / samples - first;
  const uint32_t scattered = static_cast<uint32_t>(sample) * 0x9E3779B9U;
  return first + (share * scattered >> 32);
}

absl::StatusOr<Quantized> WithOutputError(Device& device, const DenseMatrix& dense,
                                          QuantizedMatrix quantized, Plane hessian) {
  constexpr int kMostSamples = 64;
  const int samples = std::min(kMostSamples, dense.outputs);
  const int inputs = dense.inputs;
  Matrix held = std::move(quantized);
  // The weights of the samples, and then their errors.
  std::vector<float> rows(size_t{2} * samples * inputs);
  const Plane host = {rows.data(), inputs};
  for (int sample = 0; sample < samples; ++sample) {
    const auto output = static_cast<int>(SampledIndex(sample, samples, dense.outputs));
    float* errors = host.at(samples + sample);
    DecodeRow(dense, output, host.at(sample));
    DecodeRow(held, output, errors);
    std::transform(errors, errors + inputs, host.at(sample), errors, std::minus());
  }

  const int columns = PaddedColumns(2 * samples);
  Plane uploaded;
  Plane vectors;
  Plane scratch;
  Plane energies;
  SPILLWAY_ASSIGN_OR_RETURN(
      const Buffer memory,
      AllocateForSolver(device, {SolverAllocation(uploaded, 2 * samples, inputs),
                                 SolverAllocation(vectors, inputs, columns),
                                 SolverAllocation(scratch, inputs, columns),
                                 SolverAllocation(energies, 1, columns)}));
  QueueUpload(device, uploaded.data, rows);
  device.solver()->Run(TransposeOp{.extent = {inputs, columns},
                                   .outputs = 2 * samples,
                                   .source = uploaded.rows(),
                                   .target = vectors});
  QueueEnergies(*device.solver(), hessian, {inputs, columns, inputs}, vectors, scratch, energies);
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<float> sums,
                            DownloadFloats(device, energies.data, 2 * samples));
  const double signal = std::accumulate(sums.begin(), sums.begin() + samples, 0.0);
  const double noise = std::accumulate(sums.begin() + samples, sums.end(), 0.0);
  Quantized result = {std::get<QuantizedMatrix>(std::move(held))};
  if (signal > 0 && std::isfinite(signal + noise)) {
    result.output_error = std::sqrt(std::max(noise, 0.0) / signal);
  }
  return result;
}

}  // namespace spillway
