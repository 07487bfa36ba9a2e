#define SPILLWAY_TARGET portable
#define SPILLWAY_TARGET_LANES 4

#include "kernels/cpu/simd/all_solver_kernels.h"

const spillway::SolverKernels spillway::portable::kSolverKernels = kCompiledSolverKernels;
