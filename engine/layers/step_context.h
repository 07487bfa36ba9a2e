#pragma once

#include <span>

#include "engine/kv/kv_cache.h"
#include "engine/layers/weight_uploader.h"

namespace spillway {

// All that a step's ops and memory needs depend on.
struct StepShape {
  int rows = 0;
  int sequences = 0;
  int single_row_sequences = 0;
  int max_rows = 0;
  int logit_rows = 0;  // tokens to score or draw
  size_t adjustments = 0;
  size_t pages = 0;  // entries in all page tables

  // Each sequence has one row, which is sampled. One graph serves all such steps of equal size.
  [[nodiscard]] bool is_decode() const {
    return single_row_sequences == rows && logit_rows == rows;
  }
};

// What every kind of layer needs to queue its ops for one step. All pointers are device memory.
struct StepContext {
  // The rows at `data`, in the type and width that the matrix reads.
  [[nodiscard]] static Rows InputFor(const DeviceLinear& linear, std::byte* data);
  // Writes the normalised residual at `target`, in the form that `consumer` reads.
  [[nodiscard]] NormOp NormFor(const DeviceNorm& norm, const NormedLinear& consumer,
                               std::byte* target) const;
  [[nodiscard]] MatMulOp MatMul(const DeviceLinear& linear, Rows input, Rows output,
                                Epilogue epilogue = Epilogue::kStore,
                                Activation activation = Activation::kNone) const;
  void AddToResidual(const DeviceLinear& linear, Rows input) const;
  // Normalises the residual, and writes the parts' outputs next to each other in rows of `stride`.
  void ProjectSideBySide(const DeviceNorm& norm, std::span<const NormedLinear> parts, float* output,
                         int stride) const;

  Device& device;
  const ModelSpec& spec;
  const KvCache& cache;
  const StepShape& shape;
  float* residual;
  std::byte* scratch;    // the block in which the layers' own buffers are placed
  std::byte* normed;     // for a norm's or a mixer's output
  std::byte* workspace;  // enough for any one matmul or mixer op

  // The step's index arrays, which kernels/api/ops.h describes.
  const int32_t* positions;
  const int32_t* row_pages;
  const SequenceRows* sequences;
  const int32_t* pages;
  const int32_t* states;
};

}  // namespace spillway
