#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/kernel_set.h"

namespace spillway {

size_t DeltaNetWorkspaceBytes(const DeltaShape& shape, int threads);

void RunDeltaNet(const KernelSet& kernels, ThreadPool& pool, const DeltaNetOp& op);

}  // namespace spillway
