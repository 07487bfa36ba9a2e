#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/checkpoint/io/buffer_pool.h"
#include "engine/checkpoint/io/watched_file.h"
#include "kernels/api/dtype.h"

namespace spillway {

using TensorShape = std::vector<int64_t>;

// Describes elements that are not stored in row-major order. No size in `shape` is 0.
struct StridedView {
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // in elements
  size_t first = 0;              // how many elements to skip, in row-major order

  // The number of elements from the first to the last one, inclusive.
  [[nodiscard]] size_t SpannedElements() const;
  // Copies `count` elements into row-major order.
  void Gather(const std::byte* origin, size_t element_bytes, size_t count, std::byte* target) const;
};

// A tensor inside a mapped file. Copies share the data. Every method gives row-major order.
struct Tensor {
  std::string type;  // as safetensors spells it: "F16", "I32"
  TensorShape shape;
  std::shared_ptr<const std::byte> data;  // may be unaligned or strided; see CopiedInto
  size_t bytes = 0;
  std::shared_ptr<const WatchedFile> file;
  size_t file_offset = 0;
  bool mapped = false;                         // `data` points into the mapping of `file`
  std::shared_ptr<const StridedView> strided;  // null if `data` is row-major

  // The size along `axis` of a matrix; 0 for any other rank.
  [[nodiscard]] int64_t MatrixSize(int axis) const { return shape.size() == 2 ? shape[axis] : 0; }
  [[nodiscard]] std::optional<DType> FloatType() const;
  // The values of a tensor that has a FloatType().
  [[nodiscard]] std::vector<float> Floats() const;
  // The data of an I32 tensor, or of one with a FloatType(), aligned to its element. Copies only
  // what is not aligned already.
  [[nodiscard]] std::shared_ptr<const void> Aligned() const;
  [[nodiscard]] std::shared_ptr<const uint32_t> Words() const;

  // The elements from `first` on, as a smaller tensor.
  [[nodiscard]] Tensor Part(size_t first, TensorShape part_shape) const;
  // Returns the tensor with row-major `data`. With a pool, the data is read into a buffer, so no
  // page of the file is mapped into the process. Without one, it stays in the mapping if it can,
  // and its pages are dropped when the result is destroyed. Fails if the file has changed.
  [[nodiscard]] absl::StatusOr<Tensor> CopiedInto(BufferPool* pool) const;
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

// The files that hold the tensors, in the order of their first tensors.
WatchedFiles FilesOf(const TensorMap& tensors);
// The bytes of one element, or nothing for a type that is unknown or narrower than a byte.
std::optional<size_t> ElementBytes(std::string_view type);

// "[2, 3]"
std::string FormatShape(const TensorShape& shape);

}  // namespace spillway
