#pragma once

// The quantized tensor types of ggml, which GGUF files name by id.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "kernels/api/blocks/block_matrix.h"

namespace spillway {

// Empty for dense and unknown types.
std::optional<BlockEncoding> EncodingOfGgmlType(uint32_t id);

// `id` has an encoding, and `inputs` is a multiple of 8 and of the type's block. `data` holds the
// rows one after another. It needs no alignment, and any bytes are safe to read.
BlockMatrix GgmlMatrix(uint32_t id, std::shared_ptr<const std::byte> data, int outputs, int inputs);

// Whether no scale or code in these whole blocks is NaN or infinite. Kernels may read those as
// finite numbers.
bool GgmlBlocksAreFinite(uint32_t id, std::span<const std::byte> blocks);

}  // namespace spillway
