#pragma once

// Random models as GGUF. They are planned under transformers' names like the others, with each
// quantized matrix as rows of bytes, and then converted.

#include <cstdint>
#include <string>
#include <vector>

#include "server/cli/bench/random/gguf_writer.h"
#include "server/cli/bench/random/random_modules.h"

namespace spillway {

// The type that llama-quantize gives the matrix with this name in transformers.
const GgmlType& GgufTypeOf(const std::string& name, const RandomShape& shape,
                           const RandomFormat& format);

// Blocks of Q4_K, Q5_K, Q6_K, Q8_0, IQ2_S or IQ3_S whose weights have a mean of zero.
TensorToWrite::Fill RandomGgufBlocks(const GgmlType& type, uint64_t seed, float deviation);
// The same in Q4_K or IQ3_S, with a deviation of about 1 and a first weight of 1 in each row.
TensorToWrite::Fill GgufRowsStartingWithOne(const GgmlType& type, uint64_t seed, int row_values);

// Renames a shard's tensors, stacks its experts, and widens what GGUF keeps in float32.
std::vector<GgufTensorToWrite> ConvertToGguf(const Shard& shard, const RandomShape& shape,
                                             const RandomFormat& format);

// The configuration, the tokenizer and the chat template.
GgufKeyList RandomGgufKeys(const RandomShape& shape, const RandomFormat& format);

}  // namespace spillway
