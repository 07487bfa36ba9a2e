#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/formats/grouping.h"
#include "engine/formats/importers.h"
#include "engine/formats/stored_matrix.h"

namespace spillway {

// The checked tensors of one GPTQ matrix.
struct GptqTensors {
  MatrixSlot slot;
  MatrixFormat format;
  StoredGrouping grouping;
  PackedTensors packed;
};

// How version 1 altered the words of qzeros, which it treated as fields of `bits`.
struct ZeroShift {
  GptqZeros rule = GptqZeros::kPlain;
  int bits = 0;
};

// On failure this records the error and returns nothing.
std::optional<GptqTensors> FindGptqTensors(const ImportSite& site);

ZeroShift ZeroShiftFor(const QuantizationConfig& config, int bits);

// Returns [rows of qzeros][outputs], for the first `outputs`. Zero points that qzeros lacks are
// 2^(bits - 1).
std::vector<float> UnpackGptqZeros(const Tensor& qzeros, int bits, ZeroShift shift, size_t outputs);

// Detects how zero points are stored, from the first inputs of some GPTQ matrices. Weights average
// about zero, and a wrong rule moves them by a whole step. The config's rule is kept unless the
// weights clearly contradict it. It is an error if neither decides.
absl::StatusOr<GptqZeros> DetectGptqZeros(std::span<const MatrixSlot> matrices,
                                          const QuantizationConfig& config, TensorLookup& lookup);

// "GPTQ v2"
const char* NameOf(GptqZeros rule);

}  // namespace spillway
