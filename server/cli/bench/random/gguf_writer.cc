#include "server/cli/bench/random/gguf_writer.h"

#include <algorithm>
#include <array>
#include <type_traits>

#include "base/file.h"
#include "base/sizes.h"
#include "engine/quantize/output/output_file.h"

namespace spillway {
namespace {

constexpr uint32_t kVersion = 3;
constexpr size_t kAlignment = 32;
constexpr size_t kPieceBytes = 512 * kKiB;  // stays in the cache from filling to writing
// The format's ids for the alternatives of GgufKeyValue.
constexpr std::array<uint32_t, 8> kValueTypes = {2, 4, 5, 6, 7, 8, 9, 9};

template <typename Number>
  requires std::is_arithmetic_v<Number>
void Put(Number number, std::string& header) {
  header.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

void Put(const std::string& text, std::string& header) {
  Put<uint64_t>(text.size(), header);
  header += text;
}

template <typename Element>
void Put(const std::vector<Element>& list, std::string& header) {
  Put(kValueTypes[GgufKeyValue(Element{}).index()], header);
  Put<uint64_t>(list.size(), header);
  for (const Element& element : list) Put(element, header);
}

std::string HeaderOf(const GgufKeyList& keys, const std::vector<GgufTensorToWrite>& tensors) {
  std::string header = "GGUF";
  Put(kVersion, header);
  Put<uint64_t>(tensors.size(), header);
  Put<uint64_t>(keys.size(), header);
  for (const auto& [name, value] : keys) {
    Put(name, header);
    Put(kValueTypes[value.index()], header);
    std::visit([&](const auto& content) { Put(content, header); }, value);
  }
  uint64_t offset = 0;
  for (const GgufTensorToWrite& tensor : tensors) {
    Put(tensor.name, header);
    Put<uint32_t>(tensor.shape.size(), header);
    std::for_each(tensor.shape.rbegin(), tensor.shape.rend(),
                  [&](int64_t size) { Put(size, header); });
    Put(tensor.type->id, header);
    Put(offset, header);
    offset += RoundUp(tensor.bytes(), kAlignment);
  }
  return header;
}

std::error_code WriteContent(const File& file, const std::string& header,
                             const std::vector<GgufTensorToWrite>& tensors) {
  std::error_code error = file.Write(0, header.data(), header.size());
  size_t end = header.size();
  std::vector<std::byte> buffer(kPieceBytes);
  for (const GgufTensorToWrite& tensor : tensors) {
    end = RoundUp(end, kAlignment);
    for (const TensorToWrite& part : tensor.parts) {
      const size_t bytes = part.bytes();
      for (size_t offset = 0; offset < bytes && !error; offset += kPieceBytes) {
        const std::span piece(buffer.data(), std::min(kPieceBytes, bytes - offset));
        part.fill(offset, piece);
        error = file.Write(end + offset, piece.data(), piece.size());
      }
      end += bytes;
    }
  }
  return error ? error : file.Resize(RoundUp(end, kAlignment));
}

}  // namespace

size_t GgufTensorToWrite::bytes() const {
  size_t total = 0;
  for (const TensorToWrite& part : parts) total += part.bytes();
  return total;
}

absl::Status WriteGguf(const std::filesystem::path& path, const GgufKeyList& keys,
                       const std::vector<GgufTensorToWrite>& tensors) {
  const std::string header = HeaderOf(keys, tensors);
  const std::error_code error =
      WriteNewFile(path, [&](const File& file) { return WriteContent(file, header, tensors); });
  return error ? CannotCreate(path, error) : absl::OkStatus();
}

}  // namespace spillway
