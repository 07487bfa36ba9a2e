#pragma once

#include "kernels/cpu/kernel_set.h"
#include "kernels/cpu/thread_pool.h"

namespace spillway {

size_t DeltaNetWorkspaceBytes(const DeltaShape& shape, int threads);

void RunDeltaNet(const KernelSet& kernels, ThreadPool& pool, const DeltaNetOp& op);

}  // namespace spillway
