#pragma once

// The instructions of compute capabilities 7.5 and 8.0. They compile to nothing for older cards,
// whose tier never launches a kernel that uses them.

#include <cstdint>

#include "kernels/api/dtype.h"

#if __CUDA_ARCH__ >= 800
#define SPILLWAY_SM80_ASM(...) asm volatile(__VA_ARGS__)
#else
#define SPILLWAY_SM80_ASM(...) static_cast<void>(0)
#endif

#if __CUDA_ARCH__ >= 750
#define SPILLWAY_SM75_ASM(...) asm volatile(__VA_ARGS__)
#else
#define SPILLWAY_SM75_ASM(...) static_cast<void>(0)
#endif

namespace spillway::cuda {

__device__ inline uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ inline void CopyAsync(uint32_t shared, const void* global) {
  SPILLWAY_SM80_ASM("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared), "l"(global));
}

// Writes 16 zero bytes, and reads nothing, unless `valid`.
__device__ inline void CopyAsyncOrZero(uint32_t shared, const void* global, bool valid) {
  SPILLWAY_SM80_ASM("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared), "l"(global),
                    "r"(valid ? 16 : 0));
}

__device__ inline void CommitCopies() { SPILLWAY_SM80_ASM("cp.async.commit_group;" :: : "memory"); }

// Waits until at most kPending of this thread's committed groups are unfinished.
template <int kPending>
__device__ void AwaitCopies() {
  SPILLWAY_SM80_ASM("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Loads four 8x8 blocks of 16-bit values with ldmatrix. Lane l gives the address of row l % 8 of
// block l / 8.
__device__ inline void LoadMatrices(uint32_t (&blocks)[4], uint32_t shared) {
  SPILLWAY_SM75_ASM(
      "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(blocks[0]),
      "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3]) : "r"(shared));
}

__device__ inline uint32_t LoadWord(uint32_t shared) {
  uint32_t word = 0;
  SPILLWAY_SM75_ASM("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(shared));
  return word;
}

__device__ inline void LoadFourWords(uint32_t (&words)[4], uint32_t shared) {
  SPILLWAY_SM75_ASM("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(words[0]), "=r"(words[1]),
                    "=r"(words[2]), "=r"(words[3]) : "r"(shared));
}

__device__ inline void LoadMatricesTransposed(uint32_t (&blocks)[4], uint32_t shared) {
  SPILLWAY_SM75_ASM(
      "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(blocks[0]),
      "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3]) : "r"(shared));
}

// sums (16x8) += left (16x16) * right (16x8). With g = lane / 4 and t = lane % 4, a lane holds
//   left[r]: row g + 8 * (r % 2), columns 2t + 8 * (r / 2) and the next;
//   sums[i]: row g + 8 * (i / 2), column 2t + i % 2.
template <DType kType>
__device__ void Mma(float (&sums)[4], const uint32_t (&left)[4], uint32_t right_low,
                    uint32_t right_high) {
#define SPILLWAY_MMA(type)                                                                    \
  SPILLWAY_SM80_ASM(                                                                          \
      "mma.sync.aligned.m16n8k16.row.col.f32." type "." type                                  \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(sums[0]), \
      "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(left[0]), "r"(left[1]), "r"(left[2]), \
      "r"(left[3]), "r"(right_low), "r"(right_high))
  if constexpr (kType == DType::kF16) {
    SPILLWAY_MMA("f16");
  } else {
    SPILLWAY_MMA("bf16");
  }
#undef SPILLWAY_MMA
}

// The same in float16, as two m16n8k8 instructions, which are all that 7.5 has.
__device__ inline void MmaSm75(float (&sums)[4], const uint32_t (&left)[4], uint32_t right_low,
                               uint32_t right_high) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    SPILLWAY_SM75_ASM(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%0, %1, %2, %3};" : "+f"(sums[0]),
        "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(left[2 * half]), "r"(left[2 * half + 1]),
        "r"(half == 0 ? right_low : right_high));
  }
}

// sums += weights * inputs, for 16 by 32 and 32 by 8 signed bytes.
template <bool kSm75>
__device__ void MmaBytes(int (&sums)[4], const uint32_t (&weights)[4],
                         const uint32_t (&inputs)[2]) {
  if constexpr (kSm75) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      SPILLWAY_SM75_ASM(
          "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+r"(
              sums[i % 2 * 2]),
          "+r"(sums[i % 2 * 2 + 1]) : "r"(weights[i]), "r"(inputs[i / 2]));
    }
  } else {
    SPILLWAY_SM80_ASM(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};" : "+r"(sums[0]),
        "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3]) : "r"(weights[0]), "r"(weights[1]),
        "r"(weights[2]), "r"(weights[3]), "r"(inputs[0]), "r"(inputs[1]));
  }
}

}  // namespace spillway::cuda
