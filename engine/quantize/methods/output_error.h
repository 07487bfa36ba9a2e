#pragma once

#include "engine/quantize/methods/methods.h"
#include "kernels/api/solver.h"

namespace spillway {

// Queues energies[g] = e^T H e for each column e of `vectors`, within group g alone. That is the
// squared output that those weights give on the inputs behind H. `scratch` is as large as
// `vectors`.
void QueueEnergies(Solver& solver, Plane hessian, RowGroups groups, Plane vectors, Plane scratch,
                   Plane energies);

// Estimates Quantized::output_error from a sample of the outputs.
absl::StatusOr<Quantized> WithOutputError(Device& device, const DenseMatrix& dense,
                                          QuantizedMatrix quantized, Plane hessian);

// Picks sample number `sample` of `samples` that are spread evenly over `count` items. Each lies at
// random within its share, since evenly spaced ones might all be the same channel of different
// heads.
int64_t SampledIndex(int sample, int samples, int64_t count);

}  // namespace spillway
