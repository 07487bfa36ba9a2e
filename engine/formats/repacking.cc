#include "engine/formats/repacking.h"

#include "base/status.h"

namespace spillway {

std::shared_ptr<uint32_t> NewWords(BufferPool* pool, size_t count) {
  return pool == nullptr ? AllocateShared<uint32_t>(count) : pool->TakeWords(count);
}

std::shared_ptr<const uint32_t> CodesFromRowStreams(const Tensor& packed, BufferPool* pool) {
  const size_t outputs = packed.shape[0];
  const size_t row_words = packed.shape[1];
  std::shared_ptr<uint32_t> codes = NewWords(pool, outputs * row_words);
  TransposeRows({packed.data.get(), outputs, row_words, row_words}, codes.get(), outputs);
  return codes;
}

std::vector<float> ByGroup(const std::vector<float>& by_output, size_t outputs, size_t groups) {
  std::vector<float> by_group(groups * outputs);
  TransposeRows({by_output.data(), outputs, groups, by_output.size() / outputs}, by_group.data(),
                outputs);
  return by_group;
}

std::vector<int32_t> GroupOfEachInput(int inputs, int group_size,
                                      std::span<const int32_t> input_order) {
  std::vector<int32_t> groups(inputs);
  for (int place = 0; place < inputs; ++place) {
    groups[input_order.empty() ? place : input_order[place]] = place / group_size;
  }
  return groups;
}

std::vector<int32_t> GroupOfEachInput(const QuantizedMatrix& matrix) {
  SPILLWAY_CHECK(matrix.axis == GroupAxis::kInputs);
  return GroupOfEachInput(matrix.inputs, matrix.group_size, matrix.input_order);
}

}  // namespace spillway
