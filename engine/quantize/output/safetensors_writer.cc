#include "engine/quantize/output/safetensors_writer.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/sizes.h"
#include "engine/quantize/output/output_file.h"

namespace spillway {
namespace {

constexpr size_t kWriteBytes = 512 * kKiB;  // stays in the cache from filling to writing

size_t ElementBytesOf(const TensorToWrite& tensor) {
  const std::optional<size_t> bytes = ElementBytes(tensor.type);
  SPILLWAY_CHECK(bytes.has_value());
  return *bytes;
}

std::string SafetensorsHeader(const std::vector<TensorToWrite>& tensors) {
  nlohmann::json header;
  header["__metadata__"]["format"] = "pt";  // transformers insists on it
  size_t offset = 0;
  for (const TensorToWrite& tensor : tensors) {
    header[tensor.name] = {{"dtype", tensor.type},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string text = header.dump();
  text.resize(RoundUp(text.size(), 8), ' ');
  return text;
}

std::error_code WriteHeaderAndData(const File& file, const std::vector<TensorToWrite>& tensors) {
  std::error_code error;
  size_t end = 0;
  const auto append = [&](const void* data, size_t bytes) {
    if (!error) error = file.Write(end, data, bytes);
    end += bytes;
  };
  const std::string header = SafetensorsHeader(tensors);
  const uint64_t header_bytes = header.size();
  append(&header_bytes, sizeof(header_bytes));
  append(header.data(), header.size());
  std::vector<std::byte> buffer(kWriteBytes);
  for (const TensorToWrite& tensor : tensors) {
    const size_t bytes = tensor.bytes();
    for (size_t offset = 0; offset < bytes && !error; offset += kWriteBytes) {
      const std::span piece(buffer.data(), std::min(kWriteBytes, bytes - offset));
      tensor.fill(offset, piece);
      append(piece.data(), piece.size());
    }
  }
  return error;
}

}  // namespace

size_t TensorToWrite::bytes() const {
  size_t total = ElementBytesOf(*this);
  for (const int64_t size : shape) total *= size;
  return total;
}

absl::Status WriteSafetensors(const std::filesystem::path& path,
                              std::vector<TensorToWrite> tensors) {
  // The format allows no padding between tensors, so the widest elements go first.
  std::ranges::sort(tensors, [](const TensorToWrite& left, const TensorToWrite& right) {
    const size_t left_width = ElementBytesOf(left);
    const size_t right_width = ElementBytesOf(right);
    return left_width != right_width ? left_width > right_width : left.name < right.name;
  });
  const std::error_code error =
      WriteNewFile(path, [&](const File& file) { return WriteHeaderAndData(file, tensors); });
  return error ? CannotCreate(path, error) : absl::OkStatus();
}

}  // namespace spillway
