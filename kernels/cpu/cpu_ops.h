#pragma once

// The CPU device's larger ops. The Run functions split an op into tasks for the pool's threads.

#include <cstddef>

#include "base/thread_pool.h"
#include "kernels/cpu/kernel_set.h"

namespace spillway {

// The workspace that one row of a matmul's inputs takes.
size_t PreparedRowBytes(const PackedMatrix& matrix);
void RunMatMul(const KernelSet& kernels, ThreadPool& pool, const MatMulOp& op);

size_t AttentionWorkspaceBytes(const HeadShape& shape, int threads);
void RunAttention(const KernelSet& kernels, ThreadPool& pool, const AttentionOp& op);

size_t DeltaNetWorkspaceBytes(const DeltaShape& shape, int threads);
void RunDeltaNet(const KernelSet& kernels, ThreadPool& pool, const DeltaNetOp& op);

size_t ExpertsWorkspaceBytes(const ExpertFormat& format, int choices, int threads);
void RunExperts(const KernelSet& kernels, ThreadPool& pool, const ExpertsOp& op);

// These may run concurrently for different rows. RouteOneRow writes only the row's choices.
void RouteOneRow(const KernelSet& kernels, const RouteOp& op, int row);
void SampleOneRow(const KernelSet& kernels, const SampleOp& op, int row);

}  // namespace spillway
