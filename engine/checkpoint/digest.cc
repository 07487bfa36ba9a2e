#include "engine/checkpoint/digest.h"

#include <algorithm>
#include <cstring>
#include <string>

namespace spillway {
namespace {

absl::Status DigestFile(const WatchedFile& file, Digest& digest) {
  constexpr size_t kSamples = 8;
  constexpr size_t kSampleBytes = 1024;
  digest.AddBytes(file.stamp());
  std::string sample(std::min(kSampleBytes, file.size()), '\0');
  const size_t stride = (file.size() - sample.size()) / kSamples;
  for (size_t i = 1; i <= kSamples; ++i) {
    SPILLWAY_RETURN_IF_ERROR(file.Read(i * stride, sample.size(), sample.data()));
    digest.AddBytes(sample);
  }
  return absl::OkStatus();
}

}  // namespace

void Digest::AddBytes(std::string_view bytes) {
  Add(bytes.size());
  uint64_t word = 0;
  for (; bytes.size() >= sizeof(word); bytes.remove_prefix(sizeof(word))) {
    std::memcpy(&word, bytes.data(), sizeof(word));
    Add(word);
  }
  for (const char byte : bytes) Add(static_cast<unsigned char>(byte));
}

absl::StatusOr<Digest> DigestCheckpoint(const TensorMap& tensors) {
  Digest digest;
  for (const auto& [name, tensor] : tensors) {
    digest.AddBytes(name);
    digest.AddBytes(tensor.type);
    for (const int64_t size : tensor.shape) digest.Add(size);
    digest.Add(tensor.file_offset);
  }
  for (const auto& file : FilesOf(tensors)) SPILLWAY_RETURN_IF_ERROR(DigestFile(*file, digest));
  return digest;
}

}  // namespace spillway
