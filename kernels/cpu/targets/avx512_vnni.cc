#if defined(__x86_64__)

#define SPILLWAY_TARGET avx512_vnni
#define SPILLWAY_TARGET_LANES 16

#include "kernels/cpu/simd/vector/prelude.h"

SPILLWAY_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
#include "kernels/cpu/simd/all_kernels.h"
#include "kernels/cpu/simd/blocks/amx_matmul.h"
SPILLWAY_END_TARGET

const spillway::KernelSet spillway::avx512_vnni::kKernels = MakeKernelSet("AVX-512 VNNI");
const spillway::KernelSet spillway::avx512_vnni::kAmxKernels =
    MakeKernelSet("AMX", {kAmxGroupRows, PrepareAmxRow, MultiplyWithAmx});

#endif
