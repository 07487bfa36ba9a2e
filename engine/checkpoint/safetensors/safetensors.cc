#include "engine/checkpoint/safetensors/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/json_fields.h"
#include "base/message_text.h"
#include "engine/checkpoint/io/watched_file.h"
#include "engine/checkpoint/lenient_json.h"

namespace spillway {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are used as they are stored");

constexpr size_t kLengthBytes = sizeof(uint64_t);

std::optional<TensorShape> ParseSizes(const nlohmann::json& list) {
  if (!list.is_array()) return std::nullopt;
  TensorShape sizes;
  for (const nlohmann::json& item : list) {
    if (!item.is_number_unsigned()) return std::nullopt;
    if (item.get<uint64_t>() > uint64_t{std::numeric_limits<int64_t>::max()}) return std::nullopt;
    sizes.push_back(item.get<int64_t>());
  }
  return sizes;
}

// A type of unknown width passes: such a tensor can be skipped, and is never read.
bool FillsShape(const Tensor& tensor) {
  const std::optional<size_t> element_bytes = ElementBytes(tensor.type);
  if (!element_bytes) return true;
  size_t bytes = *element_bytes;
  for (const int64_t size : tensor.shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) return false;
  }
  return bytes == tensor.bytes;
}

absl::StatusOr<Tensor> ParseTensor(const std::string& name, const JsonFields& entry,
                                   const MappedFile& file, size_t data_start) {
  std::optional<std::string> type = entry.String("dtype");
  std::optional<TensorShape> shape = ParseSizes(entry.Value("shape"));
  const TensorShape offsets = ParseSizes(entry.Value("data_offsets")).value_or(TensorShape());
  if (!type || !shape || offsets.size() != 2 || offsets[0] > offsets[1]) {
    return InvalidArgument("has a malformed entry for {}", Excerpt(name));
  }
  if (std::cmp_greater(offsets[1], file.size - data_start)) {
    return InvalidArgument("is cut short at {} bytes", file.size);
  }
  Tensor tensor{.type = *std::move(type),
                .shape = *std::move(shape),
                .data = {file.data, file.data.get() + data_start + offsets[0]},
                .bytes = static_cast<size_t>(offsets[1] - offsets[0]),
                .file = file.source,
                .file_offset = data_start + offsets[0],
                .mapped = true};
  if (!FillsShape(tensor)) {
    return InvalidArgument("gives {} a size that contradicts its shape", Excerpt(name));
  }
  return tensor;
}

bool AnyOverlap(const TensorMap& tensors) {
  std::vector<std::pair<const std::byte*, const std::byte*>> ranges;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.bytes > 0) ranges.emplace_back(tensor.data.get(), tensor.data.get() + tensor.bytes);
  }
  std::ranges::sort(ranges);
  const auto overlap = [](const auto& left, const auto& right) {
    return left.second > right.first;
  };
  return std::ranges::adjacent_find(ranges, overlap) != ranges.end();
}

// An error's message continues a sentence that starts with the file's name.
absl::StatusOr<TensorMap> ParseSafetensors(const MappedFile& file) {
  if (file.size <= kLengthBytes) return InvalidArgument("is cut short at {} bytes", file.size);
  if (file.text()[kLengthBytes] != '{') return InvalidArgument("is not a safetensors file");
  uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, file.data.get(), kLengthBytes);
  if (header_bytes > file.size - kLengthBytes) {
    return InvalidArgument("is cut short at {} bytes", file.size);
  }
  const auto header = ParseLenientJsonObject(file.text().substr(kLengthBytes, header_bytes));
  if (!header.ok()) return InvalidArgument("has a header that {}", MessageOf(header.status()));

  TensorMap tensors;
  for (const auto& entry : header->items()) {
    if (entry.key() == "__metadata__") continue;
    SPILLWAY_ASSIGN_OR_RETURN(
        tensors[entry.key()],
        ParseTensor(entry.key(), JsonFields(entry.value()), file, kLengthBytes + header_bytes));
  }
  if (AnyOverlap(tensors)) return InvalidArgument("has tensors that overlap");
  return tensors;
}

}  // namespace

absl::StatusOr<TensorMap> ReadSafetensors(const std::filesystem::path& path) {
  SPILLWAY_ASSIGN_OR_RETURN(const MappedFile file, MapFile(path));
  absl::StatusOr<TensorMap> tensors = ParseSafetensors(file);
  SPILLWAY_RETURN_IF_ERROR(file.source->CheckUnchanged());
  if (tensors.ok()) return tensors;
  return InvalidArgument("{} {}; download it again", path.string(), MessageOf(tensors.status()));
}

}  // namespace spillway
