#pragma once

#include <memory>
#include <optional>

#include "kernels/api/solver.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/thread_pool.h"

namespace spillway {

// By default with the widest vectors that the processor has. The pool must outlive it.
std::unique_ptr<Solver> MakeCpuSolver(std::optional<InstructionSet> instruction_set,
                                      ThreadPool& pool);

}  // namespace spillway
