#pragma once

#include <cstdint>

namespace spillway {

struct StoredMatrix;

// How llama.cpp's converter reordered one axis of a tensor. From index `first` on, the axis is a
// series of tables with `rows` by `columns` cells of `run` indices, and each is stored transposed.
struct StoredOrder {
  int first = 0;
  int rows = 1;
  int columns = 1;
  int run = 1;

  [[nodiscard]] bool is_original() const { return rows == 1 || columns == 1; }
  [[nodiscard]] int StoredIndex(int original) const {
    if (original < first) return original;
    const int cell = (original - first) / run % (rows * columns);
    return original + (cell % columns * rows + cell / columns - cell) * run;
  }
};

enum class MatrixAxis : uint8_t { kOutputs, kInputs };

struct MatrixOrder {
  MatrixAxis axis = MatrixAxis::kOutputs;
  StoredOrder order;
};

// Undoes the order of a matrix that is dense or in a block format. If that would separate inputs
// that share a scale, the result is dense.
StoredMatrix InOriginalOrder(StoredMatrix matrix, const MatrixOrder& stored);

}  // namespace spillway
