#pragma once

#include <memory>
#include <optional>

#include "base/thread_pool.h"
#include "kernels/api/solver.h"
#include "kernels/cpu/cpu_device.h"

namespace spillway {

// By default with the widest vectors that the processor has. The pool must outlive it.
std::unique_ptr<Solver> MakeCpuSolver(std::optional<InstructionSet> instruction_set,
                                      ThreadPool& pool);

}  // namespace spillway
