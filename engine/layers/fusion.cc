#include "engine/layers/fusion.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <utility>

namespace spillway {
namespace {

bool EncodedAlike(const Matrix& first, const Matrix& second) {
  if (first.index() != second.index()) return false;
  if (const auto* dense = std::get_if<DenseMatrix>(&first)) {
    return dense->dtype == std::get<DenseMatrix>(second).dtype;
  }
  if (const auto* blocks = std::get_if<BlockMatrix>(&first)) {
    return blocks->encoding == std::get<BlockMatrix>(second).encoding;
  }
  const auto& left = std::get<QuantizedMatrix>(first);
  const auto& right = std::get<QuantizedMatrix>(second);
  return left.axis == GroupAxis::kInputs && right.axis == GroupAxis::kInputs &&
         left.bits == right.bits && left.group_size == right.group_size &&
         left.input_order == right.input_order;
}

// Selects from arrays of [rows][outputs], which `array_of` finds in each part.
template <typename T, typename ArrayOf>
void SelectColumns(LinearParts parts, std::span<const int32_t> picks, size_t rows, T* target,
                   ArrayOf array_of) {
  std::vector<T> joined;
  for (size_t row = 0; row < rows; ++row) {
    joined.clear();
    for (const LinearWeights* part : parts) {
      const size_t outputs = OutputsOf(part->matrix);
      const T* source = array_of(std::get<QuantizedMatrix>(part->matrix)) + row * outputs;
      joined.insert(joined.end(), source, source + outputs);
    }
    for (const int32_t pick : picks) *target++ = joined[pick];
  }
}

QuantizedMatrix SelectQuantized(LinearParts parts, std::span<const int32_t> picks) {
  const auto& first = std::get<QuantizedMatrix>(parts[0]->matrix);
  const auto codes = AllocateShared<uint32_t>(first.code_rows() * picks.size());
  QuantizedMatrix result = {.outputs = static_cast<int>(picks.size()),
                            .inputs = first.inputs,
                            .bits = first.bits,
                            .group_size = first.group_size,
                            .codes = codes,
                            .scales = std::vector<float>(first.groups() * picks.size()),
                            .zeros = std::vector<float>(first.groups() * picks.size()),
                            .input_order = first.input_order};
  SelectColumns(parts, picks, first.code_rows(), codes.get(),
                [](const QuantizedMatrix& part) { return part.codes.get(); });
  SelectColumns(parts, picks, first.groups(), result.scales.data(),
                [](const QuantizedMatrix& part) { return part.scales.data(); });
  SelectColumns(parts, picks, first.groups(), result.zeros.data(),
                [](const QuantizedMatrix& part) { return part.zeros.data(); });
  return result;
}

DenseMatrix SelectDense(LinearParts parts, std::span<const int32_t> picks) {
  const auto& first = std::get<DenseMatrix>(parts[0]->matrix);
  const size_t row_bytes = first.inputs * SizeOf(first.dtype);
  std::vector<const std::byte*> rows;
  for (const LinearWeights* part : parts) {
    const auto& dense = std::get<DenseMatrix>(part->matrix);
    for (int row = 0; row < dense.outputs; ++row) {
      rows.push_back(static_cast<const std::byte*>(dense.values.get()) + row * row_bytes);
    }
  }
  // Allocated as words, which are aligned for every dtype.
  const auto values = AllocateShared<uint32_t>(picks.size() * row_bytes / sizeof(uint32_t) + 1);
  for (size_t row = 0; row < picks.size(); ++row) {
    std::memcpy(reinterpret_cast<std::byte*>(values.get()) + row * row_bytes, rows[picks[row]],
                row_bytes);
  }
  return {static_cast<int>(picks.size()), first.inputs, first.dtype, values};
}

BlockMatrix SelectBlocks(LinearParts parts, std::span<const int32_t> picks) {
  std::vector<BlockMatrix> blocks;
  blocks.reserve(parts.size());
  for (const LinearWeights* part : parts) blocks.push_back(std::get<BlockMatrix>(part->matrix));
  return SelectBlockRows(std::move(blocks), {picks.begin(), picks.end()});
}

std::vector<float> SelectBias(LinearParts parts, std::span<const int32_t> picks) {
  if (std::ranges::all_of(parts, [](const LinearWeights* part) { return part->bias.empty(); }))
    return {};
  std::vector<float> joined;
  for (const LinearWeights* part : parts) {
    const size_t end = joined.size() + OutputsOf(part->matrix);
    joined.insert(joined.end(), part->bias.begin(), part->bias.end());
    joined.resize(end);
  }
  std::vector<float> bias;
  bias.reserve(picks.size());
  for (const int32_t pick : picks) bias.push_back(joined[pick]);
  return bias;
}

}  // namespace

bool CanSelectOutputs(LinearParts parts) {
  return std::ranges::all_of(parts, [&](const LinearWeights* part) {
    return EncodedAlike(parts[0]->matrix, part->matrix);
  });
}

LinearWeights SelectOutputs(LinearParts parts, std::span<const int32_t> picks) {
  if (std::holds_alternative<DenseMatrix>(parts[0]->matrix)) {
    return {SelectDense(parts, picks), SelectBias(parts, picks)};
  }
  if (std::holds_alternative<BlockMatrix>(parts[0]->matrix)) {
    return {SelectBlocks(parts, picks), SelectBias(parts, picks)};
  }
  return {SelectQuantized(parts, picks), SelectBias(parts, picks)};
}

LinearWeights ConcatenateOutputs(LinearParts parts, size_t min_outputs) {
  std::vector<int32_t> all;
  for (const LinearWeights* part : parts) all.resize(all.size() + OutputsOf(part->matrix));
  std::iota(all.begin(), all.end(), 0);
  all.resize(std::max(all.size(), min_outputs), all.back());
  return SelectOutputs(parts, all);
}

std::optional<LinearWeights> InterleaveOutputGroups(const LinearWeights& gate,
                                                    const LinearWeights& up) {
  const auto* even = std::get_if<QuantizedMatrix>(&gate.matrix);
  const auto* odd = std::get_if<QuantizedMatrix>(&up.matrix);
  if (even == nullptr || odd == nullptr || even->axis != GroupAxis::kOutputs ||
      odd->axis != GroupAxis::kOutputs || even->bits != odd->bits ||
      even->group_size != odd->group_size || even->outputs % even->group_size != 0) {
    return std::nullopt;
  }
  std::vector<int32_t> picks;
  for (int output = 0; output < even->outputs; ++output)
    picks.insert(picks.end(), {output, even->outputs + output});
  const std::array parts = {&gate, &up};
  const auto codes = AllocateShared<uint32_t>(even->code_rows() * picks.size());
  SelectColumns(parts, picks, even->code_rows(), codes.get(),
                [](const QuantizedMatrix& part) { return part.codes.get(); });
  QuantizedMatrix both = {2 * even->outputs, even->inputs,        even->bits,
                          even->group_size,  GroupAxis::kOutputs, codes};
  // Output 2n + i is then in group 2 * (n % groups) + i.
  for (size_t first = 0; first < even->scales.size(); first += even->inputs) {
    for (const QuantizedMatrix* part : {even, odd}) {
      std::copy_n(&part->scales[first], even->inputs, std::back_inserter(both.scales));
      std::copy_n(&part->zeros[first], even->inputs, std::back_inserter(both.zeros));
    }
  }
  return LinearWeights{std::move(both), SelectBias(parts, picks)};
}

}  // namespace spillway
