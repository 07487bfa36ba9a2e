#include "engine/checkpoint/tensor.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "base/sizes.h"
#include "base/status.h"
#include "kernels/api/matrix.h"

namespace spillway {
namespace {

// Returns a pointer that drops its pages when it is released. They would otherwise count against
// this process until the whole file is unmapped, and a dense model may be larger than RAM. Any
// other reader finds them in the page cache.
std::shared_ptr<const std::byte> DropPagesAfterUse(const Tensor& tensor, size_t bytes) {
  constexpr size_t kLeastWorthDropping = 64 * kKiB;
  if (!tensor.mapped || bytes < kLeastWorthDropping) return tensor.data;
  return {tensor.data.get(), [mapping = tensor.data, bytes](const std::byte* first) {
            const size_t lead = reinterpret_cast<uintptr_t>(first) % sysconf(_SC_PAGESIZE);
            madvise(const_cast<std::byte*>(first - lead), lead + bytes, MADV_DONTNEED);
          }};
}

std::shared_ptr<const std::byte> RowMajorData(const Tensor& tensor) {
  if (!tensor.strided) return DropPagesAfterUse(tensor, tensor.bytes);
  const size_t width = ElementBytes(tensor.type).value_or(1);
  const auto origin = DropPagesAfterUse(tensor, tensor.strided->SpannedElements() * width);
  const auto copy = AllocateShared<uint64_t>(CeilDiv(tensor.bytes, sizeof(uint64_t)));
  auto* target = reinterpret_cast<std::byte*>(copy.get());
  tensor.strided->Gather(origin.get(), width, tensor.bytes / width, target);
  return {copy, target};
}

}  // namespace

size_t StridedView::SpannedElements() const {
  size_t last = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return last + 1;
}

void StridedView::Gather(const std::byte* origin, size_t element_bytes, size_t count,
                         std::byte* target) const {
  const size_t row_length = shape.back();
  const size_t step = strides.back() * element_bytes;
  for (size_t done = 0; done < count;) {
    size_t offset = 0;
    for (size_t axis = shape.size(), rest = first + done; axis-- > 0; rest /= shape[axis]) {
      offset += rest % shape[axis] * strides[axis];
    }
    const size_t run = std::min(count - done, row_length - (first + done) % row_length);
    for (size_t i = 0; i < run; ++i, ++done) {
      std::memcpy(target + done * element_bytes, origin + offset * element_bytes + i * step,
                  element_bytes);
    }
  }
}

std::optional<DType> Tensor::FloatType() const {
  if (type == "F32") return DType::kF32;
  if (type == "F16") return DType::kF16;
  if (type == "BF16") return DType::kBF16;
  return std::nullopt;
}

std::vector<float> Tensor::Floats() const {
  const std::optional<DType> dtype = FloatType();
  SPILLWAY_CHECK(dtype.has_value());
  std::vector<float> values(bytes / SizeOf(*dtype));
  ToFloats(*dtype, RowMajorData(*this).get(), values.size(), values.data());
  return values;
}

std::shared_ptr<const void> Tensor::Aligned() const {
  std::shared_ptr<const std::byte> rows = RowMajorData(*this);
  if (reinterpret_cast<uintptr_t>(rows.get()) % ElementBytes(type).value_or(1) == 0) return rows;
  std::shared_ptr<uint32_t> copy = AllocateShared<uint32_t>(CeilDiv(bytes, sizeof(uint32_t)));
  std::memcpy(copy.get(), rows.get(), bytes);
  return copy;
}

std::shared_ptr<const uint32_t> Tensor::Words() const {
  SPILLWAY_CHECK(type == "I32");
  return std::static_pointer_cast<const uint32_t>(Aligned());
}

Tensor Tensor::Part(size_t first, TensorShape part_shape) const {
  Tensor part = *this;
  part.bytes = ElementBytes(type).value_or(1);
  const size_t skipped = first * part.bytes;
  for (const int64_t size : part_shape) part.bytes *= size;
  SPILLWAY_CHECK(skipped + part.bytes <= bytes);
  part.shape = std::move(part_shape);
  if (strided) {
    part.strided = std::make_shared<StridedView>(
        StridedView{strided->shape, strided->strides, strided->first + first});
    return part;
  }
  part.data = {data, data.get() + skipped};
  part.file_offset += skipped;
  return part;
}

absl::StatusOr<Tensor> Tensor::CopiedInto(BufferPool* pool) const {
  Tensor copy = *this;
  copy.mapped = false;
  copy.strided = nullptr;
  if (pool == nullptr || strided) {
    copy.data = RowMajorData(*this);
    if (mapped) SPILLWAY_RETURN_IF_ERROR(file->CheckUnchanged());
    return copy;
  }
  const std::shared_ptr<uint32_t> buffer = pool->TakeWords(CeilDiv(bytes, sizeof(uint32_t)));
  SPILLWAY_RETURN_IF_ERROR(file->Read(file_offset, bytes, buffer.get()));
  copy.data = {buffer, reinterpret_cast<const std::byte*>(buffer.get())};
  return copy;
}

WatchedFiles FilesOf(const TensorMap& tensors) {
  WatchedFiles files;
  std::set<const WatchedFile*> seen;
  for (const auto& [name, tensor] : tensors) {
    if (seen.insert(tensor.file.get()).second) files.push_back(tensor.file);
  }
  return files;
}

std::optional<size_t> ElementBytes(std::string_view type) {
  if (type == "F64" || type == "I64" || type == "U64") return 8;
  if (type == "F32" || type == "I32" || type == "U32") return 4;
  if (type == "F16" || type == "BF16" || type == "I16" || type == "U16") return 2;
  if (type == "I8" || type == "U8" || type == "BOOL" || type.starts_with("F8_")) return 1;
  return std::nullopt;
}

std::string FormatShape(const TensorShape& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return "[" + sizes + "]";
}

}  // namespace spillway
