#pragma once

// Dense weights in host memory, on their way between a checkpoint and the quantizers.

#include <span>

#include "base/thread_pool.h"
#include "engine/formats/stored_matrix.h"

namespace spillway {

// Reads the matrix, as float32 if it is quantized.
absl::StatusOr<DenseMatrix> ReadDense(const StoredMatrix& stored, ThreadPool& pool);

// Makes later reads of `stored` return `matrix`.
void ReplaceMatrix(StoredMatrix& stored, Matrix matrix);

// W[n][k] * by_output[n] * by_input[k] in float32. An empty list stands for ones.
DenseMatrix Scaled(const DenseMatrix& matrix, std::span<const float> by_output,
                   std::span<const float> by_input, ThreadPool& pool);

// These return a tensor of `dtype`, or of float32 if a value would overflow `dtype`.
Tensor TensorOf(std::span<const float> values, TensorShape shape, DType dtype);
Tensor TensorOf(const DenseMatrix& matrix, bool transposed, DType dtype);

}  // namespace spillway
