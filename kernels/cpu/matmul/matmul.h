#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/kernel_set.h"

namespace spillway {

// The workspace that one row of inputs takes.
size_t PreparedRowBytes(const PackedMatrix& matrix);

void RunMatMul(const KernelSet& kernels, ThreadPool& pool, const MatMulOp& op);

}  // namespace spillway
