// A matrix from a GGUF file is a `weight` in one of ggml's types. NVFP4 and FP8 may also have a
// `scale`, one float that multiplies the whole matrix.

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/checkpoint/gguf/gguf_checkpoint.h"
#include "engine/formats/gguf/ggml_blocks.h"
#include "engine/formats/importers.h"
#include "engine/formats/scaled/half_scales.h"

namespace spillway {
namespace {

// In these two types, the float16 of every run is 256, which undoes the encoding's division.
absl::StatusOr<Matrix> WithGgufScale(BlockMatrix matrix, float scale, const MatrixSlot& slot) {
  const float factor = 256 * scale;
  if (!std::isfinite(factor) || !FitHalves({&factor, 1}, slot.of_expert)) {
    return InvalidArgument("{} has the scale {}, which no model has; download it again",
                           slot.module, scale);
  }
  matrix.read_row = [read = std::move(matrix.read_row), bits = FloatToHalf(factor)](int output,
                                                                                    BlockRow& row) {
    read(output, row);
    std::ranges::fill(row.super_scales.empty() ? row.scales : row.super_scales, bits);
  };
  return Matrix(std::move(matrix));
}

}  // namespace

bool LooksLikeGguf(const ImportSite& site) {
  const Tensor* weight = site.Peek("weight");
  return weight != nullptr && GgmlTypeOf(*weight) != nullptr;
}

std::optional<StoredMatrix> ImportGguf(const ImportSite& site) {
  const MatrixSlot& slot = site.slot;
  const Tensor* weight = site.lookup.Take(site.Name("weight"), {slot.outputs, slot.inputs});
  if (weight == nullptr) return std::nullopt;
  const GgmlType& type = *GgmlTypeOf(*weight);
  const std::optional<BlockEncoding> encoding = EncodingOfGgmlType(type.id);
  // Any file may spell such a type, but only the GGUF reader has checked the size.
  const size_t row_bytes = size_t{1} * slot.inputs / type.block_values * type.block_bytes;
  if (!encoding || slot.inputs % std::max(type.block_values, 8) != 0 ||
      weight->bytes != row_bytes * slot.outputs) {
    return site.Refuse("{} cannot be read as {} with rows of {}; use another quantization",
                       slot.module, type.name, slot.inputs);
  }
  std::optional<Tensor> scale;
  if (site.Peek("scale") != nullptr && GgmlTypeTakesScale(type)) {
    const Tensor* stored = site.lookup.Floats(site.Name("scale"), {1});
    if (stored == nullptr) return std::nullopt;
    scale = *stored;
  }
  auto read = [slot, id = type.id, weight = *weight, scale]() -> absl::StatusOr<Matrix> {
    SPILLWAY_ASSIGN_OR_RETURN(const Tensor blocks, weight.CopiedInto(slot.buffers.get()));
    if (!GgmlBlocksAreFinite(id, {blocks.data.get(), blocks.bytes})) {
      return InvalidArgument(
          "{} has a number that is NaN or infinite; download or quantize it again", slot.module);
    }
    BlockMatrix matrix = GgmlMatrix(id, blocks.data, slot.outputs, slot.inputs);
    if (!scale) return Matrix(std::move(matrix));
    SPILLWAY_ASSIGN_OR_RETURN(const Tensor factor, scale->CopiedInto(slot.buffers.get()));
    return WithGgufScale(std::move(matrix), factor.Floats()[0], slot);
  };
  return StoredMatrix{MatrixFormat::OfBlocks(weight->type, *encoding), std::move(read)};
}

}  // namespace spillway
