#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "engine/quantize/output/packing.h"

namespace spillway {

// A new safetensors file to which tensors are appended. It has no valid header until it is
// finished. After a failure, adding does nothing. Not thread-safe.
class ShardFile {
 public:
  // `most_bytes` only guides how much room is left for the header.
  ShardFile(const std::filesystem::path& path, size_t most_bytes);

  // Whether the file would stay within `most_bytes` with these tensors. An empty one takes any.
  [[nodiscard]] bool HasRoomFor(std::span<const NamedTensor> tensors) const;
  absl::Status Add(std::span<const NamedTensor> tensors);
  // Returns the size of the file.
  absl::StatusOr<size_t> Finish() &&;

 private:
  void Append(const NamedTensor& named);
  void WriteAt(size_t offset, const void* data, size_t bytes);
  void MoveDataTo(size_t start);
  [[nodiscard]] absl::Status status() const;

  size_t most_bytes_;
  File file_;
  std::error_code error_;
  std::string header_;  // without its closing brace
  size_t data_start_;
  size_t data_bytes_ = 0;
  size_t size_bound_;  // of the finished file
  // The format allows no padding, so tensors that would misalign the next ones wait for the end.
  std::vector<NamedTensor> odd_tensors_;
  size_t odd_bytes_ = 0;
};

// Returns `text` as a JSON string. Bytes that are not UTF-8 are replaced.
std::string JsonQuoted(const std::string& text);

}  // namespace spillway
