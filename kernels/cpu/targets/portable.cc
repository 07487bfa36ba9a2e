// For any processor: the compiler maps these vectors to SSE2, NEON or scalar code.

#define SPILLWAY_TARGET portable
#define SPILLWAY_TARGET_LANES 4

#include "kernels/cpu/simd/all_kernels.h"

const spillway::KernelSet spillway::portable::kKernels = MakeKernelSet("portable vectors");
