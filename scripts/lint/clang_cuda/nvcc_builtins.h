#pragma once

// What Clang 19 lacks to parse code written for nvcc. Only clang-tidy reads this.

// Clang turns <<<...>>> into this call when it does not know the toolkit's version.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int cudaConfigureCall(dim3 grid, dim3 block, size_t shared = 0, void* stream = nullptr);

template <typename T>
__device__ T __ldca(const T* address);
template <typename T>
__device__ T __ldcg(const T* address);
template <typename T>
__device__ T __ldcs(const T* address);
template <typename T>
__device__ T __ldcv(const T* address);
template <typename T>
__device__ void __stcg(T* address, T value);
template <typename T>
__device__ void __stcs(T* address, T value);
