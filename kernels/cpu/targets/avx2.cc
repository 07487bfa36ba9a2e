#if defined(__x86_64__)

#define SPILLWAY_TARGET avx2
#define SPILLWAY_TARGET_LANES 8

#include "kernels/cpu/simd/vector/prelude.h"

SPILLWAY_BEGIN_TARGET("avx2,fma,f16c")
#include "kernels/cpu/simd/all_kernels.h"
SPILLWAY_END_TARGET

const spillway::KernelSet spillway::avx2::kKernels = MakeKernelSet("AVX2");

#endif
