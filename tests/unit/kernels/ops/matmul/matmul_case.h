#pragma once

#include <optional>
#include <vector>

#include "tests/unit/support/device_harness.h"
#include "tests/unit/support/random.h"

namespace spillway {

enum class InputOrder : uint8_t { kNatural, kGathered, kOrdered };

enum class Values : uint8_t {
  // Small integers times powers of two, which no device rounds, so one wrong code shows.
  kExact,
  kRandom,    // with real-valued zeros
  kOutliers,  // a few inputs are a hundred times the rest
  kHuge,      // inputs beyond float16
  kUneven,    // rows from far below float16's range to far above it
};

struct MatMulCase {
  std::vector<int> rows = {1, 9};
  int outputs = 128;
  int inputs = 256;
  std::optional<DType> dense;
  std::optional<BlockEncoding> block;  // its weights are never exact
  int bits = 4;
  int group_size = 64;
  GroupAxis axis = GroupAxis::kInputs;
  InputOrder order = InputOrder::kNatural;
  std::vector<Values> values = {Values::kExact, Values::kRandom};
  std::vector<bool> input_fits_half = {true, false};
  bool is_embedding = false;
  bool bias = false;
  Epilogue epilogue = Epilogue::kStore;
  Activation activation = Activation::kNone;
  OutputRowsLayout output;
  Launch launch = Launch::kOnce;
  // If not 0, the slow oracle sees only so many rows, from the first to the last.
  int max_compared_rows = 0;
};

Matrix RandomMatrix(const MatMulCase& test, bool exact, Random& random);

// Compares with the oracle for every combination of the case's lists. With `int8_inputs` the
// device may round the inputs to 8 bits.
void CheckMatMul(Device& device, bool int8_inputs, const MatMulCase& test);

}  // namespace spillway
