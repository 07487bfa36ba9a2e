#pragma once

#include <optional>
#include <vector>

#include "engine/formats/grouping.h"
#include "engine/formats/importers.h"

namespace spillway {

// The checked tensors of one GPTQ matrix.
struct GptqTensors {
  MatrixSlot slot;
  MatrixFormat format;
  StoredGrouping grouping;
  PackedTensors packed;
};

// What version 1 did to the words of qzeros, taking them for fields of `bits`.
struct ZeroShift {
  GptqZeros rule = GptqZeros::kPlain;
  int bits = 0;
};

// Gives nothing after recording why.
std::optional<GptqTensors> FindGptqTensors(const ImportSite& site);

ZeroShift ZeroShiftFor(const QuantizationConfig& config, int bits);

// [rows of qzeros][outputs], for the first `outputs`. Those that qzeros lacks are in the middle.
std::vector<float> UnpackGptqZeros(const Tensor& qzeros, int bits, ZeroShift shift, size_t outputs);

}  // namespace spillway
