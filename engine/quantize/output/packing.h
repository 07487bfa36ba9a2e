#pragma once

// The tensors of a matrix in each layout; the importers in engine/formats describe them. The
// matrix has a shape that FitPrecision accepts, and the grid that RulesOf asks for.

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/checkpoint/tensor.h"
#include "engine/quantize/output/output_format.h"
#include "kernels/api/matrix.h"

namespace spillway {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

// Names are relative to the module. Buffers from `pool` avoid the page faults of fresh memory.
std::vector<NamedTensor> PackMatrix(const QuantizedMatrix& matrix, Precision precision,
                                    const OutputFormat& format, BufferPool* pool = nullptr);

std::vector<NamedTensor> PackHqqMatrix(const QuantizedMatrix& matrix, Precision precision,
                                       DType scale_type, BufferPool* pool);
size_t HqqBytes(int outputs, int inputs, Precision precision, DType scale_type);

// Whether neighbouring inputs lie in different groups, so that only g_idx can describe them.
bool HasScatteredGroups(const QuantizedMatrix& matrix);

inline int GroupSpan(Precision precision, int inputs) {
  return precision.group_size == kOneGroup ? inputs : precision.group_size;
}

// As torch and config.json spell it: "float16".
const char* TorchNameOf(DType dtype);

// `data` is row-major.
Tensor TensorOver(std::string type, TensorShape shape, std::shared_ptr<const void> data);
Tensor RoundedTensor(DType dtype, TensorShape shape, std::span<const float> values);

template <typename Element>
Tensor TensorHolding(std::string type, TensorShape shape, std::vector<Element> elements) {
  const auto held = std::make_shared<std::vector<Element>>(std::move(elements));
  return TensorOver(std::move(type), std::move(shape), {held, held->data()});
}

}  // namespace spillway
