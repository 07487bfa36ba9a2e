#pragma once

#include "kernels/cpu/kernel_set.h"
#include "kernels/cpu/thread_pool.h"

namespace spillway {

size_t ExpertsWorkspaceBytes(const ExpertFormat& format, int choices, int threads);

void RunExperts(const KernelSet& kernels, ThreadPool& pool, const ExpertsOp& op);

}  // namespace spillway
