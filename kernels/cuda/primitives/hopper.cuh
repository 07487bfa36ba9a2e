#pragma once

// The instructions of compute capability 9.0 alone. They compile to nothing for any other card.

#include <cstdint>

#include "kernels/api/dtype.h"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define SPILLWAY_SM90_ASM(...) asm volatile(__VA_ARGS__)
#else
#define SPILLWAY_SM90_ASM(...) static_cast<void>(0)
#endif

namespace spillway::cuda {

// An mbarrier in shared memory, whose phase completes once the bytes that it expects have arrived.
__device__ inline void MbarrierInit(uint32_t barrier) {
  SPILLWAY_SM90_ASM("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
  SPILLWAY_SM90_ASM("fence.proxy.async.shared::cta;" :: : "memory");
}

__device__ inline void MbarrierExpectBytes(uint32_t barrier, int bytes) {
  SPILLWAY_SM90_ASM("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
                    "r"(bytes) : "memory");
}

// `parity` is that of the number of phases that have completed before.
__device__ inline void MbarrierWait(uint32_t barrier, uint32_t parity) {
  SPILLWAY_SM90_ASM(
      "{ .reg .pred open; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 open, [%0], %1;"
      "@!open bra AGAIN; }" ::"r"(barrier),
      "r"(parity) : "memory");
}

__device__ inline void PrefetchTensorMap(const void* map) {
  SPILLWAY_SM90_ASM("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

// Starts a TMA copy of one box of a tensor. What lies outside the tensor arrives as zeros.
__device__ inline void TmaLoad(uint32_t shared, const void* map, int column, int row,
                               uint32_t barrier) {
  SPILLWAY_SM90_ASM(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3}], [%4];" ::"r"(shared),
      "l"(map), "r"(column), "r"(row), "r"(barrier) : "memory");
}

__device__ inline void SyncCluster() {
  SPILLWAY_SM90_ASM("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" :: : "memory");
}

// The same without ordering memory, and so without waiting for stores to land.
__device__ inline void SyncClusterRelaxed() {
  SPILLWAY_SM90_ASM(
      "barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" :: : "memory");
}

// Loads from the shared memory of the cluster's block number `block`.
__device__ inline float4 LoadFromBlock(uint32_t shared, int block) {
  float4 values = {};
  SPILLWAY_SM90_ASM(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %4, %5;"
      "ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [remote]; }" : "=f"(values.x),
      "=f"(values.y), "=f"(values.z), "=f"(values.w) : "r"(shared), "r"(block));
  return values;
}

// The wgmma matrix descriptor for rows of 128 bytes in shared memory, swizzled in runs of eight as
// TmaLoad leaves them.
__device__ inline uint64_t WgmmaDescriptor(uint32_t shared) {
  constexpr uint64_t kSwizzledRuns = uint64_t{1} << 62 | uint64_t{1024 / 16} << 32 | 1U << 16;
  return kSwizzledRuns | (shared & 0x3FFFF) / 16;
}

__device__ inline void WgmmaFence() {
  SPILLWAY_SM90_ASM("wgmma.fence.sync.aligned;" :: : "memory");
}

__device__ inline void WgmmaCommit() {
  SPILLWAY_SM90_ASM("wgmma.commit_group.sync.aligned;" :: : "memory");
}

template <int kPending>
__device__ void WgmmaWait() {
  SPILLWAY_SM90_ASM("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Stops the compiler from moving what defines or uses these registers past this point.
template <int kCount>
__device__ void FenceRegisters(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) SPILLWAY_SM90_ASM("" : "+f"(sums[i])::"memory");
}

__device__ inline void FenceRegisters(uint32_t (&fragment)[4]) {
#pragma unroll
  for (uint32_t& word : fragment) SPILLWAY_SM90_ASM("" : "+r"(word)::"memory");
}

// NOLINTBEGIN(bugprone-macro-parentheses): these paste together operands of asm statements.
#define SPILLWAY_SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SPILLWAY_SUMS_8(i) SPILLWAY_SUMS_4(i), SPILLWAY_SUMS_4(i + 4)
#define SPILLWAY_SUMS_16(i) SPILLWAY_SUMS_8(i), SPILLWAY_SUMS_8(i + 8)
#define SPILLWAY_SUMS_32(i) SPILLWAY_SUMS_16(i), SPILLWAY_SUMS_16(i + 16)
#define SPILLWAY_SUMS_64(i) SPILLWAY_SUMS_32(i), SPILLWAY_SUMS_32(i + 32)
#define SPILLWAY_NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define SPILLWAY_NAMES_16 SPILLWAY_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define SPILLWAY_NAMES_32 \
  SPILLWAY_NAMES_16       \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SPILLWAY_NAMES_64                                                            \
  SPILLWAY_NAMES_32                                                                  \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SPILLWAY_WGMMA(type, columns, count, inputs)                                        \
  SPILLWAY_SM90_ASM("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type   \
                    " {" SPILLWAY_NAMES_##count                                             \
                    "}, " inputs ", 1, 1, 1, 0;" : SPILLWAY_SUMS_##count(0) : "r"(left[0]), \
                    "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right))
#define SPILLWAY_WGMMA_OF(type)                                                          \
  if constexpr (kCount == 8) SPILLWAY_WGMMA(type, 16, 8, "{%8, %9, %10, %11}, %12");     \
  if constexpr (kCount == 16) SPILLWAY_WGMMA(type, 32, 16, "{%16, %17, %18, %19}, %20"); \
  if constexpr (kCount == 32) SPILLWAY_WGMMA(type, 64, 32, "{%32, %33, %34, %35}, %36"); \
  if constexpr (kCount == 64) SPILLWAY_WGMMA(type, 128, 64, "{%64, %65, %66, %67}, %68")
// NOLINTEND(bugprone-macro-parentheses)

// Starts an asynchronous Mma for the four warps of a warpgroup, which share `right`. That is a
// descriptor of 2 * kCount rows, and each four sums take eight of them.
template <DType kType, int kCount>
__device__ void Wgmma(float (&sums)[kCount], const uint32_t (&left)[4], uint64_t right) {
  if constexpr (kType == DType::kF16) {
    SPILLWAY_WGMMA_OF("f16");
  } else {
    SPILLWAY_WGMMA_OF("bf16");
  }
}

}  // namespace spillway::cuda
