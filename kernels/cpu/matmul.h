#pragma once

#include "kernels/cpu/kernel_set.h"
#include "kernels/cpu/thread_pool.h"

namespace spillway {

// The workspace that one row of inputs takes.
size_t PreparedRowBytes(const PackedMatrix& matrix);

void RunMatMul(const KernelSet& kernels, ThreadPool& pool, const MatMulOp& op);

}  // namespace spillway
