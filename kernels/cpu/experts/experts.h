#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/kernel_set.h"

namespace spillway {

size_t ExpertsWorkspaceBytes(const ExpertFormat& format, int choices, int threads);

void RunExperts(const KernelSet& kernels, ThreadPool& pool, const ExpertsOp& op);

}  // namespace spillway
