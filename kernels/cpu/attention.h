#pragma once

#include "kernels/cpu/kernel_set.h"
#include "kernels/cpu/thread_pool.h"

namespace spillway {

size_t AttentionWorkspaceBytes(const HeadShape& shape, int threads);

void RunAttention(const KernelSet& kernels, ThreadPool& pool, const AttentionOp& op);

}  // namespace spillway
