#include "engine/formats/repacking.h"

#include "kernels/api/matrix.h"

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

}  // namespace spillway
