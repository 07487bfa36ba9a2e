#pragma once

#include "kernels/api/sample_op.h"
#include "kernels/cpu/kernel_set.h"

namespace spillway {

// Rows of one op may be sampled concurrently.
void SampleOneRow(const KernelSet& kernels, const SampleOp& op, int row);

}  // namespace spillway
