#if defined(__x86_64__)

#define SPILLWAY_TARGET avx512
#define SPILLWAY_TARGET_LANES 16

#include "kernels/cpu/simd/vector/prelude.h"
#include "kernels/cpu/solver/solver_kernels.h"

SPILLWAY_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")
#include "kernels/cpu/simd/all_solver_kernels.h"
SPILLWAY_END_TARGET

const spillway::SolverKernels spillway::avx512::kSolverKernels = kCompiledSolverKernels;

#endif
