#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/kernel_set.h"

namespace spillway {

size_t AttentionWorkspaceBytes(const HeadShape& shape, int threads);

void RunAttention(const KernelSet& kernels, ThreadPool& pool, const AttentionOp& op);

}  // namespace spillway
