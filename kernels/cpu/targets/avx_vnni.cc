#if defined(__x86_64__)

#define SPILLWAY_TARGET avx_vnni
#define SPILLWAY_TARGET_LANES 8
#define SPILLWAY_TARGET_HAS_VNNI

#include "kernels/cpu/simd/vector/prelude.h"

SPILLWAY_BEGIN_TARGET("avx2,fma,f16c,avxvnni")
#include "kernels/cpu/simd/all_kernels.h"
SPILLWAY_END_TARGET

const spillway::KernelSet spillway::avx_vnni::kKernels = MakeKernelSet("AVX-VNNI");

#endif
