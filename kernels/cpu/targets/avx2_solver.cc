#if defined(__x86_64__)

#define SPILLWAY_TARGET avx2
#define SPILLWAY_TARGET_LANES 8

#include "kernels/cpu/simd/vector/prelude.h"
#include "kernels/cpu/solver/solver_kernels.h"

SPILLWAY_BEGIN_TARGET("avx2,fma,f16c")
#include "kernels/cpu/simd/all_solver_kernels.h"
SPILLWAY_END_TARGET

const spillway::SolverKernels spillway::avx2::kSolverKernels = kCompiledSolverKernels;

#endif
